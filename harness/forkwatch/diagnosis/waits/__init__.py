"""Works out what one thread is waiting for, and which threads could end that wait. A module knows one mechanism."""

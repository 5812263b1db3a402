"""The sandbox and its deadlines: one cell gives one outcome."""

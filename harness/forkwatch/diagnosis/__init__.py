"""A snapshot becomes claims: who waits for whom, and why. Pure, and without words, which belong to report/."""

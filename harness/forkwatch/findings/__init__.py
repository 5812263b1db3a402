"""Records become verdicts. Pure."""

"""Records and metric definitions. Imports nothing of ours."""

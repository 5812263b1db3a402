"""Runs a plan on a Ray cluster: the driver, and what each node does."""

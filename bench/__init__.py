"""Benchmarks of the harness itself. `nox -s bench` runs them; docs/speed.md has the figures."""

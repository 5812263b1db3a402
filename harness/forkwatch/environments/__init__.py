"""Interpreters, releases, uv and the cache."""

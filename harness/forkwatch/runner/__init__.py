"""Composes the other layers into runs."""

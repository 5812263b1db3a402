"""Puts a diagnosis into words."""

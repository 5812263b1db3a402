"""Runs other programs, such as git and uv."""

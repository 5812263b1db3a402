"""Writes files that other processes may be reading."""

import os
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file so that a reader finds all of it or none, even beside another writer or after a kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(f".{path.name}.{os.urandom(4).hex()}")).write_bytes(data)
    draft.replace(path)

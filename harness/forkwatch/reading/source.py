"""Reads the source file of a frame."""

import functools
import os
from pathlib import Path

_LARGEST = 2 << 20


@functools.lru_cache(maxsize=256)
def _read(path: str, _changed: int) -> str:
    return Path(path).read_text("utf-8-sig", errors="replace")


def text_of(path: str) -> str:
    try:
        status = os.stat(path)
        return _read(path, status.st_mtime_ns) if 0 < status.st_size < _LARGEST else ""
    except (OSError, ValueError):
        return ""

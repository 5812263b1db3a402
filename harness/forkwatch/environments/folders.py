"""Walks the files of a user's project."""

import os
from collections.abc import Iterator
from pathlib import Path

_MARKS = ("pyvenv.cfg", "conda-meta", ".forkwatch-site", "*/*/run.json")  # an environment, our site, our store


def _is_generated(folder: Path) -> bool:
    if folder.name in ("__pycache__", "node_modules"):
        return True
    return any(next(folder.glob(mark), None) for mark in (_MARKS if folder.name == "results" else _MARKS[:-1]))


def project_files(root: Path) -> Iterator[Path]:
    """Yields each file under a folder, apart from hidden ones, environments, caches and forkwatch's own output."""
    seen = set()
    for parent, folders, names in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(parent))
        inner = [Path(parent, name) for name in sorted(folders) if not name.startswith(".")]
        folders[:] = [each.name for each in inner if os.path.realpath(each) not in seen and not _is_generated(each)]
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def is_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyproject.toml", "setup.py"))

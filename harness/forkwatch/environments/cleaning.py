"""Shows and frees the cache. It enters only folders that the cache itself makes, and spares what a run is using."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from forkwatch.environments.cache import READY, Cache

_KINDS = ("environments", "pythons", "wheels", "probe", "repositories")  # environments hold on to their Pythons


class Item(NamedTuple):
    name: str
    size: int
    kept: str | None  # why


def _size(folder: Path, counted: set[int]) -> int:
    """Returns the bytes of the files not yet `counted`. Environments share most of theirs as hard links."""
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                if (status := os.lstat(os.path.join(parent, name))).st_ino not in counted:
                    counted.add(status.st_ino)
                    size += status.st_size
    return size


def clean(cache: Cache, older_than: float | None, *, dry_run: bool) -> Iterator[Item]:
    counted: set[int] = set()
    needed: list[Path] = []
    all_gone = True
    for folder in (folder for kind in _KINDS for folder in sorted(cache.folder(kind).iterdir())):
        if not (marker := Path(f"{folder}.use")).exists() or not folder.is_dir() or folder.is_symlink():
            continue
        recent, size = older_than and time.time() - marker.stat().st_mtime < older_than, _size(folder, counted)
        with cache.unused(folder) as unused:
            reasons = {
                "in use": not unused,
                "used recently": recent,
                "an environment runs on it": any(p.is_relative_to(folder.resolve()) for p in needed),
            }
            if kept := next((reason for reason, holds in reasons.items() if holds), None):
                needed.append((folder / "bin/python").resolve())
                all_gone = False
            elif not dry_run:
                for ready in (READY, "ready", "sitecustomize.py"):  # first, so that half a folder never looks whole
                    (folder / ready).unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
        yield Item(f"{folder.parent.name}/{folder.name}", size, kept)
    if older_than or not all_gone:
        return
    for folder in (cache.root / name for name in ("answers", "conda", "web", "uv")):
        if folder.is_dir():
            yield Item(folder.name, _size(folder, counted), None)
            if not dry_run:
                shutil.rmtree(folder, ignore_errors=True)

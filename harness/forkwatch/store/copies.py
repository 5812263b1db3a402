"""Merges two copies of one run, such as a clone's and the branch's, so that the longer record wins."""

import re
from collections.abc import Mapping
from typing import NamedTuple

Files = Mapping[str, bytes]  # by their paths in the run's folder

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_OWN_FILE = re.compile(
    rf"({_NAME}/{_NAME})/((?:run|summary)\.json|(?:cells|pairs|questions|trials|discards|audits|timings|profiles)\.jsonl"
    r"|locks/[0-9a-f]+\.txt|evidence/[0-9a-f]+-\d+\.json)"
)


class Update(NamedTuple):
    write: dict[str, bytes]
    remove: list[str]
    diverged: bool = False  # both copies were resumed, so the one that is replaced holds trials of its own


def split_own_path(path: str) -> tuple[str, str] | None:
    """Returns the run's folder and the file's name in it, or None for a file that forkwatch does not write."""
    match = _OWN_FILE.fullmatch(path)
    return (match[1], match[2]) if match else None


def _lines(files: Files, name: str) -> list[bytes]:
    return [line.strip() for line in files.get(name, b"").split(b"\n")[:-1]]  # a last line with no end is torn


def _length(files: Files) -> tuple[int, bool]:
    return len(_lines(files, "trials.jsonl")), "summary.json" in files


def update_for(target: Files, source: Files) -> Update:
    """Returns the changes that give the target what the source holds beyond it."""
    logs = {name: (_lines(target, name), _lines(source, name)) for name in source if name.endswith(".jsonl")}
    if all(ours[: len(theirs)] == theirs[: len(ours)] for ours, theirs in logs.values()):
        longer = [name for name, (ours, theirs) in logs.items() if len(theirs) > len(ours)]
        return Update({name: data for name, data in source.items() if not target.get(name) or name in longer}, [])
    # Trials of the same numbers were run twice, so the copies cannot be joined.
    if _length(source) > _length(target):
        return Update(dict(source), [name for name in target if name not in source], diverged=True)
    return Update({}, [])

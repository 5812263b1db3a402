"""Reads Python's tracebacks out of a trial's output."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from forkwatch.model.evidence import Frame
from forkwatch.snapshot.frames import is_probes, python_frame

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(r"^(\[rank\d+\]: ?)?( *\| ?)?")  # torch's, and an exception group's
_FRAME = re.compile(r'^\s+File "(.*)", line (\d+), in (.+)$')
_EXCEPTION = re.compile(r"^([A-Za-z_][\w.<>]*)(?:\(\w+\))?(?::\s*(.*))?$")
# What Python, and libraries that pass on a worker's error, print before a traceback.
_RELATIONS = {
    "During handling of the above": "context",
    "The above exception was the direct cause": "cause",
    "Original Traceback": "original",
    "-- Process ": "original",
    "Exception ignored": "ignored",
}


class Traceback(NamedTuple):
    exception: str
    message: str
    frames: list[Frame]  # innermost first
    paths: list[str]  # each frame's file, as printed
    relation: str = ""  # to the one before it from the same rank: one of the values of _RELATIONS, or ""
    rank: str = ""

    @property
    def headline(self) -> str:
        return f"{self.exception}: {self.message[:200]}".rstrip(": ")


@dataclass
class _Partial:
    places: list[tuple[str, int, str]] = field(default_factory=list)
    relation: str = ""


def tracebacks(output: str) -> list[Traceback]:
    found: list[Traceback] = []
    partial: dict[str, _Partial] = {}  # ranks print at the same time, so each has its own
    for text in _COLOUR.sub("", output).splitlines():
        prefix = _PREFIX.match(text)
        assert prefix
        rank, line = (prefix[1] or "").strip(), text[prefix.end() :]
        current = partial.setdefault(rank, _Partial())
        relation = next((name for start, name in _RELATIONS.items() if line.startswith(start)), "")
        if match := _FRAME.match(line):
            if not is_probes(python_frame(match[1], 0, "")):
                current.places.insert(0, (match[1], int(match[2][:9]), match[3]))
        elif relation or line.startswith("Traceback"):
            partial[rank] = _Partial(relation=relation or current.relation)
        elif current.places and (match := _EXCEPTION.match(line)):
            frames, paths = [python_frame(*place) for place in current.places], [place[0] for place in current.places]
            found.append(Traceback(match[1], match[2] or "", frames, paths, current.relation, rank))
            del partial[rank]
    return found


def without_specifics(text: str) -> str:
    """Returns the text with placeholders for the paths, addresses and numbers that differ from trial to trial."""
    text = re.sub(r"(?<![\w<])(?:/[^\s/'\":,]+)+/?", "PATH", _COLOUR.sub("", text))
    return " ".join(re.sub(r"\b0x[0-9a-f]+|\b[0-9a-f]{12,}\b|\d+(?:\.\d+)*", "N", text).split())[:200]

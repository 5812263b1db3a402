"""Says where a thread is, without the probe's own frames."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    Place = tuple[str, int, str]

_STDLIB = os.path.dirname(os.__file__) + os.sep
_PROBE = os.path.dirname(__file__) + os.sep


def is_probes(file: str) -> bool:
    return file.startswith(_PROBE)


def is_plumbing(file: str) -> bool:
    """Returns whether a file belongs to the standard library or to the probe."""
    return file.startswith((_PROBE, "<frozen")) or (file.startswith(_STDLIB) and "-packages" not in file)


def site_of(innermost: FrameType) -> Place:
    """Returns the location of the innermost frame outside the standard library, or else of the innermost frame."""
    while innermost.f_back is not None and is_probes(innermost.f_code.co_filename):
        innermost = innermost.f_back
    frame: FrameType | None = innermost
    while frame is not None and is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    frame = frame or innermost
    return frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name


def place_of_handler(handler: object) -> Place | None:
    """Returns where a signal handler begins, if it is the job's and in Python: a function, a partial or an object."""
    handler = getattr(handler, "func", handler)
    if callable(handler) and not hasattr(handler, "__code__"):
        handler = type(handler).__call__
    code = getattr(handler, "__code__", None)
    if not isinstance(code, type(is_probes.__code__)) or is_probes(code.co_filename):
        return None
    return code.co_filename, code.co_firstlineno, code.co_name


def caller() -> FrameType:
    """Returns the frame that called into the probe, or the probe's outermost if native code did."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PROBE):
        frame = frame.f_back
    return frame


def stack_of(frame: FrameType | None, most: int = 60) -> list[Place]:
    """Returns a stack, innermost first. An import shows only as the line that asked for it."""
    found: list[Place] = []
    while frame is not None and len(found) < most:
        code = frame.f_code
        if not code.co_filename.startswith((_PROBE, "<frozen importlib")):
            found.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        frame = frame.f_back
    return found

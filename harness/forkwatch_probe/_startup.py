"""Records what start-up does: its threads, subprocesses and signal handlers, and how many modules it imports."""

from __future__ import annotations

import _thread
import os
import sys

from forkwatch_probe._events import emit
from forkwatch_probe._stacks import caller, place_of_handler, stack_of
from forkwatch_probe._standins import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any

IS_ON = "FORKWATCH_START_UP" in os.environ
_STARTERS = ("start_new_thread", "start_joinable_thread")
_OWN = ("forkwatch_probe._tasks", "forkwatch_probe._sampler")


def note_start(kind: str, detail: str = "") -> None:
    frame: FrameType | None = sys._getframe() if IS_ON else None
    while frame is not None and frame.f_globals.get("__name__") not in _OWN:
        frame = frame.f_back
    if IS_ON and frame is None:
        emit("started", kind=kind, detail=detail, stack=stack_of(caller(), 200))


def _start_thread(start: Callable[..., object], *arguments: Any, **options: Any) -> object:
    note_start("thread")
    return start(*arguments, **options)


def _set_handler(set_handler: Callable[[int, object], object], number: int, handler: object) -> object:
    earlier = set_handler(number, handler)
    if handler is not earlier and place_of_handler(handler):
        note_start("handler", str(int(number)))
    return earlier


def _rebind(threading: ModuleType) -> None:
    for name in _STARTERS:
        if hasattr(threading, f"_{name}"):
            setattr(threading, f"_{name}", getattr(_thread, name))


def record_start_up() -> dict[str, Callable[[ModuleType], None]]:
    import atexit

    for name in _STARTERS:
        if hasattr(_thread, name):
            StandIn(_thread, name, _start_thread)
    StandIn(__import__("_signal"), "signal", _set_handler)
    loaded, pid = set(sys.modules), os.getpid()

    def count_modules() -> None:
        if os.getpid() == pid:
            emit("modules", count=sum(n not in loaded and not n.startswith("forkwatch_probe") for n in [*sys.modules]))

    atexit.register(count_modules)
    return {"threading": _rebind}

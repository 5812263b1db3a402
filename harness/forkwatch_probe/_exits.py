"""Records how each child ended. A pool replaces a dead worker in silence, and the kernel then forgets it."""

from __future__ import annotations

import os
import sys

from forkwatch_probe._events import emit
from forkwatch_probe._standins import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

_CALLERS = 5


def _reaper(frame: FrameType | None) -> str:
    """Returns "pool", "process" or "", by who asked. Forks of multiprocessing keep its names."""
    module = str(frame.f_globals.get("__name__")) if frame else ""
    for _ in range(_CALLERS):
        if frame is not None:
            if frame.f_code.co_name == "_join_exited_workers":
                return "pool"
            frame = frame.f_back
    return "process" if "popen_" in module or module.endswith("forkserver") else ""


def record_exits() -> None:
    # Destructors wait for children while the interpreter exits, when this module's globals may be gone.
    is_finalizing = sys.is_finalizing

    def wait_and_record(wait: Callable[[int, int], tuple[int, int]], pid: int, options: int) -> tuple[int, int]:
        child, status = wait(pid, options)
        if child > 0 and not is_finalizing():
            stand_in = sys._getframe(1)
            emit("exit", child=child, status=status, reaper=_reaper(stand_in.f_back))
        return child, status

    StandIn(os, "waitpid", wait_and_record)

"""Records each fork. What happens before a fork never releases the GIL, so races keep their odds."""

from __future__ import annotations

import _thread
import os
import sys

from forkwatch_probe._events import emit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_STDLIB = os.path.dirname(os.__file__) + os.sep
_PROBE = os.path.dirname(__file__) + os.sep
_MOST_DETAILED = 200
_pending: dict[int, dict[str, object]] = {}
_made = 0


def unrecorded_fork() -> int:
    return os.fork()


def python_threads() -> dict[int, int]:
    """The kernel's id for each Python thread, by its ident. Python 3.7 does not know them."""
    threading = sys.modules.get("threading")
    threads = threading.enumerate() if threading else []
    return {thread.ident: thread.native_id for thread in threads if getattr(thread, "native_id", None)}


def in_bad_fork() -> bool:
    check = getattr(sys.modules.get("torch._C"), "_cuda_isInBadFork", None)
    return bool(check and check())


def is_plumbing(file: str) -> bool:
    return file.startswith((_PROBE, "<frozen")) or (file.startswith(_STDLIB) and "-packages" not in file)


def _site(innermost: FrameType) -> tuple[str, int, str]:
    """The innermost frame outside the standard library, if there is one."""
    frame: FrameType | None = innermost
    while frame is not None and is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    frame = frame or innermost
    return frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name


def watch_forks(audit: bool) -> None:
    if audit:
        from forkwatch_probe import _audit  # late, because it imports signal and enum

    def before() -> None:
        global _made
        caller = sys._getframe().f_back
        # subprocess runs these hooks for a preexec_fn, but its child goes on to exec.
        if caller is None or caller.f_code.co_name in ("unrecorded_fork", "_execute_child"):
            return
        _made += 1
        me = _thread.get_ident()
        record: dict[str, object] = {"site": _site(caller)}
        if caller.f_globals.get("__name__") == "multiprocessing.popen_fork":
            record["method"] = "fork"
        if _made <= _MOST_DETAILED:
            record["others"] = [_site(frame) for ident, frame in sys._current_frames().items() if ident != me][:32]
            if audit:
                record.update(_audit.inherited())
        _pending[me] = record

    def after_in_parent() -> None:
        record = _pending.pop(_thread.get_ident(), None)
        if record is not None:
            try:
                record.setdefault("threads", os.stat("/proc/self/task").st_nlink - 2)
            except OSError:
                pass
            emit("fork", **record)

    def after_in_child() -> None:
        # Only a child can tell: torch keeps "CUDA was touched" in a handler that runs at the fork.
        record = _pending.pop(_thread.get_ident(), None)
        if record is not None and "torch._C" in sys.modules:
            emit("cuda", site=record["site"], touched=in_bad_fork())

    os.register_at_fork(before=before, after_in_parent=after_in_parent)
    if audit:
        os.register_at_fork(after_in_child=after_in_child)

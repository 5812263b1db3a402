"""Samples one thread's stack every millisecond, waiting included. Profiled trials only.

py-spy needs longer to attach than many steps take, so this runs inside the process.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time

from forkwatch_probe._events import emit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    Stack = tuple[tuple[str, int, str], ...]

IMPORT = "<import>"  # the file of a made-up frame, whose function is the module that is being imported
_INTERVAL = 0.001
_OVERDUE = 3 * _INTERVAL
_JUST_BEGUN = 8  # bytes into a function's code
_MOST_STACKS = 5000


def _stack(frame: FrameType | None) -> Stack:
    found = []
    while frame is not None:
        code = frame.f_code
        if "importlib._bootstrap" not in code.co_filename:
            found.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        elif code.co_name == "_find_and_load":
            found.append((IMPORT, 0, str(frame.f_locals.get("name"))))
        frame = frame.f_back
    return tuple(found)


class Sampler:
    """Samples the thread that makes it, until `stop`."""

    def __init__(self, step: str) -> None:
        self._step, self._pid, self._ident = step, os.getpid(), _thread.get_ident()
        try:
            # Kept open, because each system call of the sampler gives the GIL away and lets the thread move on.
            self._wait_channel = os.open("/proc/thread-self/wchan", os.O_RDONLY)
        except OSError:
            self._wait_channel = -1
        self._seconds: dict[tuple[Stack, bool], float] = {}
        self._latest = (_stack(sys._getframe()), False)
        self._running, self._ended = True, _thread.allocate_lock()
        self._ended.acquire()
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(_INTERVAL / 2)  # or a busy thread would keep the GIL for five samples
        _thread.start_new_thread(self._sample, ())
        self._since = time.perf_counter()

    def _is_asleep(self) -> bool:
        try:
            return b"nanosleep" in os.pread(self._wait_channel, 128, 0)
        except OSError:
            return False

    def _is_overdue(self) -> bool:
        return time.perf_counter() - self._since > _OVERDUE

    def _take_sample(self) -> None:
        """Put the time since the last sample on the stack as it is now."""
        now, frame = time.perf_counter(), sys._current_frames().get(self._ident)
        elapsed, self._since = now - self._since, now
        # After a long C call that kept the GIL, a function that has only just begun did not spend that time.
        if frame and frame.f_lasti <= _JUST_BEGUN and elapsed > _OVERDUE:
            frame = frame.f_back
        stack, frame = _stack(frame), None
        self._latest = (stack, not self._is_overdue() and self._is_asleep())
        self._seconds[self._latest] = self._seconds.get(self._latest, 0.0) + elapsed

    def _sample(self) -> None:
        try:
            time.sleep(_INTERVAL)
            while self._running:
                self._take_sample()
                # If a long C call ran during the sample, its caller is on the stack only while we keep the GIL.
                if not self._is_overdue():
                    time.sleep(_INTERVAL)
        finally:
            self._ended.release()

    def stop(self) -> None:
        if os.getpid() != self._pid or not self._running:
            return  # a forked child has the sampler's data, but not its thread
        self._running, end = False, time.perf_counter()
        self._ended.acquire(timeout=5)
        sys.setswitchinterval(self._switch_interval)
        try:
            os.close(self._wait_channel)
        except OSError:
            pass
        self._seconds[self._latest] = self._seconds.get(self._latest, 0.0) + max(0.0, end - self._since)
        frames: dict[tuple[str, int, str], int] = {}
        samples = [
            ([frames.setdefault(frame, len(frames)) for frame in stack], is_asleep, seconds)
            for (stack, is_asleep), seconds in sorted(self._seconds.items(), key=lambda item: -item[1])[:_MOST_STACKS]
        ]
        emit("profile", step=self._step, parent=os.getppid(), frames=list(frames), samples=samples)


def sample_whole_process(step: str) -> None:
    atexit.register(Sampler(step).stop)

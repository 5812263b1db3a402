"""Samples one thread's stack every millisecond, and tells its work from its waiting. Profiled trials only.

py-spy needs longer to attach than many steps take, so this runs inside the process.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time

from forkwatch_probe._clocks import thread_id
from forkwatch_probe._events import emit
from forkwatch_probe._standins import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    Place = tuple[str, int, str]

IMPORT = "<import>"  # the file of a made-up frame, whose function is the module that is being imported
WORKING, WAITING, ASLEEP = range(3)
_INTERVAL = 0.001
_OVERDUE = 3 * _INTERVAL
_JUST_BEGUN = 8  # bytes into a function's code
_LONG_CALL = 0.05  # with no sample for longer than queueing would explain, a C call has waited with the GIL held
_FLUSH_EVERY = 0.02  # a pool's worker is killed without warning
_MOST_NODES = 500_000
_active: list[Sampler] = []


def _stack(frame: FrameType | None) -> list[Place]:
    found = []
    while frame is not None:
        code = frame.f_code
        if "importlib._bootstrap" not in code.co_filename:
            found.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        elif code.co_name == "_find_and_load":
            found.append((IMPORT, 0, str(frame.f_locals.get("name"))))
        frame = frame.f_back
    return found


class Sampler:
    """Samples the thread that makes it, until `stop`. Processes that start meanwhile are sampled too."""

    def __init__(self) -> None:
        self._pid, self._ident, self._thread = os.getpid(), _thread.get_ident(), thread_id()
        self._cpu_clock = time.pthread_getcpuclockid(self._ident)
        # Kept open, because each system call of the sampler gives the GIL away and lets the thread move on.
        self._status, self._wait_channel = (_opened(f"/proc/thread-self/{name}") for name in ("stat", "wchan"))
        self._nodes: dict[tuple[int, Place], int] = {}  # of a tree of stacks, by their parent and their place
        self._new_nodes: list[tuple[int, Place]] = []
        self._samples: list[list[float]] = []  # each is a node, a state, its start and end, and its seconds
        self._latest = self._node(sys._getframe())
        self._running, self._ended = True, _thread.allocate_lock()
        self._ended.acquire()
        self._switch_interval, self._asked = sys.getswitchinterval(), os.environ.get("FORKWATCH_PROFILE", "")
        sys.setswitchinterval(_INTERVAL / 2)  # or a busy thread would keep the GIL for five samples
        os.environ["FORKWATCH_PROFILE"] = "total"
        _active.append(self)
        self._since, self._cpu = time.monotonic(), time.clock_gettime(self._cpu_clock)
        _thread.start_new_thread(self._sample, ())

    def _node(self, frame: FrameType | None) -> int:
        node = -1
        for place in reversed(_stack(frame)):
            if (node, place) not in self._nodes:
                self._nodes[node, place] = len(self._nodes)
                self._new_nodes.append((node, place))
            node = self._nodes[node, place]
        return node

    def _state(self) -> int:
        try:
            if os.pread(self._status, 256, 0).rpartition(b") ")[2].startswith(b"R"):
                return WORKING
            return ASLEEP if b"nanosleep" in os.pread(self._wait_channel, 128, 0) else WAITING
        except OSError:
            return WORKING

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._since > _OVERDUE

    def _take_sample(self) -> None:
        """Puts the time since the last sample on the stack as it is now, but for time spent queueing for a CPU."""
        now, cpu, frame = time.monotonic(), time.clock_gettime(self._cpu_clock), sys._current_frames().get(self._ident)
        began, elapsed, worked = self._since, now - self._since, cpu - self._cpu
        self._since, self._cpu = now, cpu
        # After a long C call that kept the GIL, a function that has only just begun did not spend that time.
        if frame and frame.f_lasti <= _JUST_BEGUN and (worked > _OVERDUE or elapsed > _LONG_CALL):
            frame = frame.f_back
        node, frame = self._node(frame), None
        if elapsed > _LONG_CALL and worked < elapsed / 20:
            state, seconds = WAITING, elapsed
        elif worked > elapsed / 2 or self._is_overdue():
            state, seconds = WORKING, worked
        else:
            state = self._state()
            seconds = worked if state == WORKING else elapsed if node == self._latest else elapsed / 2
        self._latest = node
        if self._samples and self._samples[-1][:2] == [node, state]:
            self._samples[-1][3:] = [now, self._samples[-1][4] + seconds]
        else:
            self._samples.append([node, state, began, now, seconds])

    def _flush(self) -> None:
        nodes, samples, self._new_nodes, self._samples = self._new_nodes, self._samples, [], []
        emit("profile", thread=self._thread, parent=os.getppid(), nodes=nodes, samples=samples)

    def _sample(self) -> None:
        try:
            flushed = self._since
            time.sleep(_INTERVAL)
            while self._running and len(self._nodes) < _MOST_NODES:
                self._take_sample()
                # If a long C call ran during the sample, its caller is on the stack only while we keep the GIL.
                if self._is_overdue():
                    continue
                if self._since - flushed > _FLUSH_EVERY:
                    flushed = self._since
                    self._flush()
                else:
                    time.sleep(_INTERVAL)
            self._flush()
        except OSError:
            pass  # the thread has ended, and its clock with it
        finally:
            self._ended.release()

    def stop(self) -> None:
        if os.getpid() != self._pid or not self._running:
            return  # a forked child has the sampler's data, but not its thread
        self._running = False
        self._ended.acquire(timeout=5)
        _active.remove(self)
        sys.setswitchinterval(self._switch_interval)
        os.environ["FORKWATCH_PROFILE"] = self._asked
        for descriptor in (self._status, self._wait_channel):
            try:
                os.close(descriptor)
            except OSError:
                pass


def _opened(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:
        return -1


def _stop_all() -> None:
    for sampler in _active[::-1]:
        sampler.stop()


def _stop_and_exit(exit: Callable[[int], None], status: int) -> None:
    _stop_all()
    exit(status)


def _go_on_in_child() -> None:
    if _active:
        _active.clear()
        Sampler()


atexit.register(_stop_all)
StandIn(os, "_exit", _stop_and_exit)
os.register_at_fork(after_in_child=_go_on_in_child)

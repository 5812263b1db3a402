"""Reads how long the calling thread has worked, and how long it has queued for a CPU."""

from __future__ import annotations

import os
import time

# A test suite may replace these with mocks.
_REAL = (os.readlink, os.open, os.read, os.close, time.thread_time, time.monotonic)


def thread_id() -> int:
    """Returns the kernel's id for the thread, which Python 3.7 has no call for."""
    return int(_REAL[0]("/proc/thread-self").rpartition("/")[2])


def thread_clocks() -> tuple[int, float, float, float] | None:
    """Returns the thread's id, the time, and its seconds of work and of queueing. Some kernels do not count those."""
    _, open_file, read, close, thread_time, monotonic = _REAL
    try:
        thread = thread_id()
        descriptor = open_file("/proc/thread-self/schedstat", os.O_RDONLY)
        try:
            return thread, monotonic(), thread_time(), int(read(descriptor, 128).split()[1]) / 1e9
        finally:
            close(descriptor)
    except (OSError, ValueError, IndexError):
        return None

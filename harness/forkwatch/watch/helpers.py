"""Forks the small processes that work beside the job. Whatever goes wrong in one leaves the watcher standing."""

import mmap
import os
from collections.abc import Callable, Collection


def start_helper(work: Callable[[], object], keep: Collection[int] = ()) -> int:
    """Returns the id of a fork that does `work`. It holds only the descriptors in `keep`, so no reader waits for it."""
    if pid := os.fork():
        return pid
    try:
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in {*map(int, os.listdir("/proc/self/fd")), 0, 1, 2} - {null, *keep}:
            os.dup2(null, descriptor)  # not closed, since an object that we inherited may still own the number
        work()
    finally:
        os._exit(0)


def shared_numbers(count: int) -> "memoryview[float]":
    """Returns numbers that the watcher shares with the helpers that it starts afterwards."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("d")

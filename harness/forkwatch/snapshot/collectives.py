"""Recognises a thread that waits in torch.distributed."""

import re
from itertools import takewhile

from forkwatch.model.evidence import Process, Thread
from forkwatch.snapshot.frames import is_standard
from forkwatch.snapshot.roles import is_busy, own_frames

_API = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py", "torch/distributed/c10d_logger.py")
_NOT_COLLECTIVES = ("torch/distributed/elastic/agent/", "torch/distributed/launch", "torch/distributed/elastic/multi")
_NATIVE_WAIT = re.compile(r"c10d::|gloo::|nccl", re.IGNORECASE)
_WAITS_FOR_GPU = re.compile(r"cu(da)?[A-Za-z]*Synchronize|nccl", re.IGNORECASE)  # these spin


def _native_match(thread: Thread, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(frame.function) for frame in thread.native)


def is_spinning_on_gpu(thread: Thread) -> bool:
    return _native_match(thread, _WAITS_FOR_GPU)


def collective_of(process: Process, thread: Thread) -> str:
    """Returns the name of the torch.distributed call that a thread is blocked in, or "" if it is in none."""
    frames = [frame for frame in own_frames(process, thread) if not is_standard(frame)]
    if not frames or frames[0].file.startswith(_NOT_COLLECTIVES):
        return ""
    if is_busy(thread) and not is_spinning_on_gpu(thread):
        return ""
    if calls := list(takewhile(lambda frame: frame.file.startswith(_API), frames)):
        public = [frame.function for frame in calls if frame.function[0] not in "_<" and frame.function != "wrapper"]
        return (public or [calls[-1].function])[-1]
    if thread.syscall == "sleep":
        return ""
    inner = list(takewhile(lambda frame: frame.file.startswith(("torch/distributed/", "torch/nn/parallel/")), frames))
    if own := [frame for frame in inner if frame.file == "torch/nn/parallel/distributed.py"]:
        return "DDP set-up" if own[-1].function == "__init__" else "DDP forward"
    if inner:
        return inner[0].function
    if not thread.native:
        # On a CPU, backward() sleeps only to wait for other ranks' gradients.
        is_backward = frames[0].file.startswith("torch/autograd/") and "backward" in frames[0].function
        return "backward" if is_backward and process.rank is not None and thread.syscall == "futex" else ""
    if _native_match(thread, _NATIVE_WAIT):
        if frames[0].file.startswith("torch/autograd/"):
            return "backward"
        return "a store's wait" if _native_match(thread, re.compile("Store::")) else "wait"
    return ""

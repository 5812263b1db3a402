"""The two things that the rules need from a stack's local variables. Nothing else of them is kept."""

import contextlib
import os
import signal

from forkwatch.evidence.stacks import Stack
from forkwatch.model.evidence import Frame, Rendezvous


def running_handler(stack: Stack) -> tuple[str, Frame] | None:
    """Python calls a signal handler with a signal's number and a frame, which hardly any other function takes."""
    for frame, variables in reversed(list(zip(stack.frames, stack.variables, strict=True))):
        arguments = [text for _, is_argument, text in variables if is_argument]
        if len(arguments) >= 2 and arguments[-1].startswith("<frame "):
            with contextlib.suppress(ValueError):
                return signal.Signals(int(arguments[-2])).name, frame
    return None


def rendezvous(pid: int, stack: Stack) -> Rendezvous | None:
    values: dict[str, str] = {}
    for frame, variables in zip(stack.frames, stack.variables, strict=True):
        for name, _, text in variables if frame.file.startswith("torch/distributed/") else ():
            if text not in ("-1", "None"):
                values.setdefault(name, text.strip('"'))
        if frame.function == "init_process_group" and values.get("rank", "").isdigit():
            method = values.get("init_method", "")
            port = values.get("port") or values.get("master_port") or method.partition("tcp://")[2].rpartition(":")[2]
            address = (
                f"port {port}" if port.isdigit() else f"file {os.path.basename(method)}" if "file:" in method else ""
            )
            if values.get("world_size", "").isdigit():
                return Rendezvous(pid, int(values["rank"]), int(values["world_size"]), address)
    return None

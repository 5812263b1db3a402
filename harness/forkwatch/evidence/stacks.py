"""Python and native stacks: from py-spy, one process at a time, or else from the probe's faulthandler."""

import contextlib
import functools
import hashlib
import json
import linecache
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from statistics import mode
from typing import Any

from forkwatch.evidence import procfs
from forkwatch.evidence.frames import native_name, python_frame
from forkwatch.model.evidence import Frame

DUMP_SIGNAL = 57  # a real-time signal that neither Python nor the C library uses
_INNERMOST, _OUTERMOST = 60, 20
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?+) in (.*)$', re.MULTILINE)


class NoStacks(Exception):
    """The message says what is missing and how to get it."""


@dataclass
class Stack:
    handle: int
    name: str = ""
    frames: list[Frame] = field(default_factory=list)
    # Per frame: (name, whether it is an argument, repr). For the rules only, unless the user asks to see them.
    variables: list[list[tuple[str, bool, str]]] = field(default_factory=list)
    line_digest: str = ""


@functools.cache
def find_py_spy() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def _py_spy(pid: int, options: list[str], seconds: float, prefix: Sequence[str] = ()) -> list[dict[str, Any]]:
    if (program := find_py_spy()) is None:
        raise NoStacks("py-spy is not installed; `pip install py-spy` brings full stacks")
    try:
        command = [*prefix, program, "dump", "--json", "--pid", str(pid), *options]
        answer = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=max(0.05, seconds), start_new_session=True
        )
        if answer.returncode == 0:
            return list(json.loads(answer.stdout.decode(errors="replace")))
    except subprocess.TimeoutExpired:
        raise NoStacks("some stacks were not read before the time for evidence ran out") from None
    except (OSError, ValueError) as error:
        raise NoStacks(f"py-spy did not run: {error}") from None
    complaint = " ".join((answer.stderr + answer.stdout).decode(errors="replace").split())
    complaint = complaint.partition(" Stack backtrace")[0].removeprefix("Error: ")
    if re.search("permission|not permitted|not implemented", complaint, re.IGNORECASE):
        raise NoStacks(
            "ptrace is refused, so there are no native frames or system calls; allow it with "
            "`sysctl kernel.yama.ptrace_scope=0`, sudo, or `docker run --cap-add SYS_PTRACE`"
        )
    if "recursion" in complaint:
        raise NoStacks("a stack is deeper than py-spy reads (4,096 frames)")
    raise NoStacks(f"py-spy could not read a process ({complaint[:120]}); `pip install -U py-spy` may help")


def _stack(handle: int, name: str, places: list[tuple[str, int, str]], variables: list[Any]) -> Stack:
    kept = [n for n in range(len(places)) if n < _INNERMOST or n >= len(places) - _OUTERMOST]
    stack = Stack(handle, name, [python_frame(*places[n]) for n in kept], [variables[n] for n in kept])
    own = next((places[n] for n, frame in zip(kept, stack.frames, strict=True) if frame.origin != "stdlib"), None)
    if own and python_frame(*own).origin == "script" and os.path.isfile(own[0]):
        # Two waits in one function of a script differ only in their lines, and a line's text outlasts its number.
        linecache.checkcache(own[0])
        stack.line_digest = hashlib.sha256(linecache.getline(own[0], own[1]).strip().encode()).hexdigest()[:8]
    return stack


def python_stacks(pid: int, until: float) -> list[Stack]:
    """Never pauses the process. That can catch a running thread between frames, so a failure gets more tries."""
    attempts: tuple[list[str], ...] = (["--locals"], ["--locals"], [], [])
    for number, options in enumerate(attempts, 1):
        try:
            threads = _py_spy(pid, ["--nonblocking", *options], until - time.monotonic())
            break
        except NoStacks as failure:
            if number == len(attempts) or "could not read" not in str(failure) or not procfs.is_python(pid):
                raise
    return [
        _stack(
            thread["thread_id"],
            thread["thread_name"] or "",
            [(frame["filename"], frame["line"], frame["name"]) for frame in thread["frames"]],
            [[(v["name"], v["arg"], v["repr"] or "") for v in frame["locals"] or ()] for frame in thread["frames"]],
        )
        for thread in threads
    ]


def shared_stack(looks: list[Stack]) -> Stack:
    """A busy thread is somewhere else each time. The outer frames that several looks share are where it loops.

    A look at a running thread can break off part-way. It then ends in another frame than most do, and is left out.
    """
    paths = [[(frame.file, frame.function) for frame in reversed(look.frames)] for look in looks]
    if not any(paths):
        return looks[0]
    root = mode(path[0] for path in paths if path)
    whole = [(look, path) for look, path in zip(looks, paths, strict=True) if path[:1] == [root]]
    levels = zip(*(path for _, path in whole), strict=False)
    stack, shared = whole[0][0], len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    return replace(stack, frames=stack.frames[-shared:], variables=stack.variables[-shared:])


def _entering(pid: int) -> list[str]:
    user = ["--user", "--preserve-credentials"] * (
        procfs.link(f"/proc/{pid}/ns/user") != procfs.link("/proc/self/ns/user")
    )
    return ["nsenter", "--target", str(pid), "--pid", "--mount", *user]


def native_stacks(pid: int, inner_pid: int, until: float) -> dict[int, list[Frame]]:
    """For each thread's handle, the native frames inside its innermost Python frame. Pauses the process briefly."""
    was_stopped = (entry := procfs.stat(pid)) is not None and entry.state in "Tt"
    try:
        # From outside a PID namespace, py-spy cannot match a forked child's threads with the kernel's.
        prefix = _entering(pid) if inner_pid != pid and shutil.which("nsenter") else []
        threads = _py_spy(inner_pid if prefix else pid, ["--native"], until - time.monotonic(), prefix)
    finally:
        # A pausing dump that fails can leave its target stopped.
        if not was_stopped and (entry := procfs.stat(pid)) and entry.state == "T":
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGCONT)
    found: dict[int, list[Frame]] = {}
    for thread in threads:
        for frame in thread["frames"][:_INNERMOST]:
            if not frame["module"] or frame["filename"].endswith(".py"):
                break
            name = "" if frame["name"].startswith("0x") else native_name(frame["name"])
            found.setdefault(thread["thread_id"], []).append(
                Frame(os.path.basename(frame["module"]), 0, name, "native")
            )
    return found


def parse_dump(text: str) -> list[Stack]:
    """faulthandler's format. The newest thread comes first."""
    parts = re.split(
        r"^(?:Current thread|Thread|Stack) (?:0x([0-9a-f]+) )?.*most recent call first\):$", text, flags=re.M
    )
    stacks = []
    for handle, body in zip(parts[1::2], parts[2::2], strict=True):
        places = [(file, int(line) if line.isdigit() else 0, name) for file, line, name in _DUMPED_FRAME.findall(body)]
        stacks.append(_stack(int(handle or "0", 16), "", places, [[]] * len(places)))
    return stacks


def dumped_stacks(pid: int, file: Path, until: float) -> list[Stack]:
    """Asks the probe in that process. Never sent to one that lacks the handler, which the signal would kill."""
    # A process that closed our descriptor may have reused its number, and the dump would land in a file of its own.
    files = set(filter(None, (procfs.link(f"/proc/{pid}/fd/{n}") for n in procfs.numbers_in(f"/proc/{pid}/fd"))))
    if not procfs.catches(pid, DUMP_SIGNAL) or (files and str(file.resolve()) not in files):
        return []
    with contextlib.suppress(OSError):
        start = size = file.stat().st_size
        os.kill(pid, DUMP_SIGNAL)
        patience = min(until, time.monotonic() + 0.5)
        while time.monotonic() < patience:
            time.sleep(0.02)
            size, earlier = file.stat().st_size, size
            if size == earlier > start:
                break
        return parse_dump(file.read_bytes()[start:].decode(errors="replace"))
    return []

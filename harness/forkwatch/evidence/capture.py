"""Takes a snapshot of a live process tree, within a deadline, and leaves the tree running."""

import contextlib
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from forkwatch.evidence import procfs, stacks, threads, variables
from forkwatch.evidence.chain import wait_chain
from forkwatch.evidence.channels import known_sockets, locked_files_opened, read_channels
from forkwatch.evidence.stacks import NoStacks, Stack
from forkwatch.model.evidence import Process, Snapshot, Thread

MOST_PROCESSES = 600
MOST_DUMPED = 48
_MOST_NATIVE = 4
_MOVING = 0.05  # of a core: on a crowded machine, a thread that spins may get no more


@dataclass(frozen=True)
class Camera:
    seconds: float = 10.0
    window: float = 0.25
    skip_root: bool = False  # the root is our keeper
    native: bool = True
    show_locals: bool = False
    show_environment: bool = False
    dump_file: Path | None = None
    sockets: socket.socket | None = None


def capture(root: int, camera: Camera, snapshot: Snapshot) -> None:
    """Fills in a snapshot, which may already hold what the probe has told."""
    until = time.monotonic() + camera.seconds
    _read_kernel(root, camera, snapshot)
    python = [process for process in snapshot.processes if process.python]
    python.sort(key=lambda process: process.inner_pid != snapshot.step_pid)
    if len(python) > MOST_DUMPED:
        snapshot.missing.append(f"stacks were read for {MOST_DUMPED} of {len(python)} Python processes")
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda process: _stacks_of(process, camera, until), python[:MOST_DUMPED]))
    handles: dict[tuple[int, int], int] = {}
    for process, (found, problem) in zip(python, answers, strict=False):
        if problem and not found and camera.dump_file:
            found = stacks.dumped_stacks(process.pid, camera.dump_file, until)
            problem += "; Python stacks come from faulthandler" if found else ""
        if problem and problem not in snapshot.missing and procfs.is_python(process.pid):
            snapshot.missing.append(problem)
        handles |= {(process.pid, tid): handle for tid, handle in _attach(process, found, camera, snapshot).items()}
    if camera.native and not any(problem.startswith("ptrace") for problem in snapshot.missing):
        _add_native_frames(snapshot, handles, until, in_trial=camera.skip_root)


def _members(root: int, camera: Camera) -> list[procfs.Stat]:
    # `explain` may be run from inside the tree that it reads.
    ours = {entry.pid for entry in procfs.tree_under(os.getpid())} if not camera.skip_root else {root}
    return [entry for entry in procfs.tree_under(root) if entry.pid not in ours]


def _read_kernel(root: int, camera: Camera, snapshot: Snapshot) -> None:
    first = _members(root, camera)[:MOST_PROCESSES]
    before = {
        entry.pid: (time.monotonic(), threads.efforts(entry.pid), procfs.bytes_written(entry.pid)) for entry in first
    }
    time.sleep(camera.window)
    tree, uptime = _members(root, camera), time.clock_gettime(time.CLOCK_BOOTTIME)
    snapshot.at = round(time.monotonic(), 3)
    if len(tree) > MOST_PROCESSES:
        snapshot.missing.append(f"only {MOST_PROCESSES} of {len(tree)} processes were read")
    sockets = known_sockets(tree[0].pid if tree else root, camera.sockets)
    snapshot.window = camera.window
    for entry in tree[:MOST_PROCESSES]:
        then, efforts, written = before.get(entry.pid, (0.0, {}, None))
        process = Process(
            pid=entry.pid,
            parent=entry.parent,
            inner_pid=threads.inner_id(entry.pid, entry.pid),
            name=entry.name,
            state=entry.state,
            python=procfs.is_python(entry.pid),
            forked=entry.forked,
            age=round(uptime - entry.born, 2),
            exit=os.waitstatus_to_exitcode(entry.exit_status) if entry.state == "Z" else None,
            channels=read_channels(entry.pid, sockets),
        )
        elapsed = time.monotonic() - then
        for tid, effort in threads.efforts(entry.pid).items() if entry.state != "Z" else ():
            if thread := threads.read_thread(entry.pid, tid):
                earlier = efforts.get(tid, effort)
                thread.cpu = round((effort.cpu - earlier.cpu) / elapsed, 2)
                thread.wakeups = round((effort.wakeups - earlier.wakeups) / elapsed, 1)
                process.threads.append(thread)
        if camera.show_environment:
            settings = (text.partition("=") for text in procfs.read(f"/proc/{entry.pid}/environ").split("\0") if text)
            process.environment = {name: value for name, _, value in settings}
        snapshot.started += written is None
        snapshot.written += max(0, procfs.bytes_written(entry.pid) - written) if written is not None else 0
        snapshot.processes.append(process)
    _note_who_wants_locks(snapshot.processes)


def _note_who_wants_locks(processes: list[Process]) -> None:
    holds = [(process, channel) for process in processes for channel in process.channels if channel.mode == "holds"]
    for process in processes:
        if held := {channel.id: channel for holder, channel in holds if holder is not process}:
            process.channels += locked_files_opened(process.pid, process.parent, held)


def _stacks_of(process: Process, camera: Camera, until: float) -> tuple[list[Stack], str]:
    try:
        found = stacks.python_stacks(process.pid, until)
    except NoStacks as problem:
        return [], str(problem)
    looks = {stack.handle: [stack] for stack in found}
    for _ in range(5 if any(thread.cpu > _MOVING or thread.state == "R" for thread in process.threads) else 0):
        with contextlib.suppress(NoStacks):
            for stack in stacks.python_stacks(process.pid, until):
                looks.get(stack.handle, []).append(stack)
    return [stacks.shared_stack(looks[stack.handle]) for stack in found], ""


def _attach(process: Process, found: list[Stack], camera: Camera, snapshot: Snapshot) -> dict[int, int]:
    """Gives each stack to its kernel thread. Returns each thread's handle."""
    by_id = {thread.tid: thread for thread in process.threads}
    inner = {threads.inner_id(process.pid, tid): tid for tid in by_id} if found else {}
    handles = {}
    # With no access to memory: stacks come newest first, and ids grow, so they line up if no thread is native.
    in_order = sorted(by_id) if len(by_id) == len(found) else [process.pid]
    for position, stack in enumerate(reversed(found)):
        tid = threads.owner_of(process.pid, stack.handle, inner) or next(iter(in_order[position:]), -position)
        if tid not in by_id:
            process.threads.append(by_id.setdefault(tid, Thread(tid=tid)))
        thread, handles[tid] = by_id[tid], stack.handle
        thread.name, thread.frames, thread.line_digest = stack.name or thread.name, stack.frames, stack.line_digest
        thread.handling = variables.running_handler(stack)
        if rank := variables.rendezvous(process.pid, stack):
            snapshot.ranks.append(rank)
        if camera.show_locals:
            pairs = zip(stack.frames, stack.variables, strict=True)
            thread.locals = [f"{frame.function}: {name} = {text}" for frame, found in pairs for name, _, text in found]
    return handles


def _add_native_frames(
    snapshot: Snapshot, handles: dict[tuple[int, int], int], until: float, *, in_trial: bool
) -> None:
    """Only where Python's frames do not say what the wait is: on a lock, or in native code."""
    wanted = [link.pid for link in reversed(wait_chain(snapshot)) if link.wait in ("lock", "native", "running")]
    for process in [p for p in snapshot.processes if p.python and p.pid in [*dict.fromkeys(wanted)][:_MOST_NATIVE]]:
        try:
            native = stacks.native_stacks(process.pid, process.inner_pid if in_trial else process.pid, until)
        except NoStacks as problem:
            if procfs.is_python(process.pid):
                snapshot.missing.append(f"native frames are missing: {problem}")
            return
        for thread in process.threads:
            thread.native = native.get(handles.get((process.pid, thread.tid), 0), [])

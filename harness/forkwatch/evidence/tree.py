"""Questions about a snapshot that the wait chain and the rules both ask."""

from collections.abc import Iterable

from forkwatch.model.evidence import Fork, Frame, Process, Snapshot, Thread

POOL, EXECUTOR = "multiprocessing/pool.py", "concurrent/futures/process.py"
# Frames that say how a thread waits, and nothing of why.
_PLUMBING = (
    *("threading.py", "selectors.py", "queue.py", "contextlib.py", "socket.py", "concurrent/futures/_base.py"),
    *(f"multiprocessing/{name}" for name in ("popen_", "process.py", "connection.py", "synchronize.py", "queues.py")),
)
_IDLE_LOOPS = {
    (POOL, "worker"),
    (POOL, "_handle_workers"),
    (POOL, "_wait_for_updates"),
    (POOL, "_handle_tasks"),
    (POOL, "_handle_results"),
    (EXECUTOR, "_process_worker"),
    ("concurrent/futures/thread.py", "_worker"),
    ("multiprocessing/resource_tracker.py", "main"),
    ("multiprocessing/semaphore_tracker.py", "main"),
    ("multiprocessing/forkserver.py", "main"),
}


def main_thread(process: Process) -> Thread | None:
    return next((thread for thread in process.threads if thread.tid == process.pid), None)


def own_frames(process: Process, thread: Thread) -> list[Frame]:
    """Without those that a forked child copied from its parent and will never return to."""
    for position, frame in enumerate(thread.frames if process.forked else ()):
        if (frame.file, frame.function) == ("multiprocessing/popen_fork.py", "_launch"):
            return thread.frames[:position] or thread.frames
    return thread.frames


def find_frame(frames: Iterable[Frame], file: str, *functions: str) -> Frame | None:
    return next((f for f in frames if f.file == file and (not functions or f.function in functions)), None)


def telling_frame(frames: list[Frame]) -> Frame | None:
    telling = (frame for frame in frames if frame.origin != "stdlib" or not frame.file.startswith(_PLUMBING))
    return next(telling, frames[0] if frames else None)


def callers_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost frame outside the standard library."""
    return next((frame for frame in frames if frame.origin != "stdlib"), None)


def is_busy(thread: Thread) -> bool:
    return thread.cpu > 0.3 or (thread.state == "R" and thread.cpu > 0.02)


def is_idle(process: Process, thread: Thread) -> bool:
    """A pool's or a queue's thread that waits for work."""
    frames = own_frames(process, thread)
    if is_busy(thread) or thread.syscall == "write" or not (frame := telling_frame(frames)):
        return False
    if find_frame(frames, "multiprocessing/queues.py", "_feed"):
        return frames[0].file == "threading.py"
    leaving = find_frame(frames, "multiprocessing/process.py", "join") or find_frame(frames, "threading.py", "join")
    return (frame.file, frame.function) in _IDLE_LOOPS and not leaving


def stable_name(frame: Frame | None) -> str:
    """A frame without what moves between releases and machines: its line, its module's place, a script's name."""
    if frame is None:
        return ""
    package = "script" if frame.origin == "script" else frame.file.partition("/")[0].partition(".")[0]
    return f"{package}:{frame.function}"


class Tree:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.processes = {process.pid: process for process in snapshot.processes}
        self._holders: dict[str, list[tuple[Process, str]]] = {}
        for process in snapshot.processes:
            for channel in process.channels:
                self._holders.setdefault(channel.id, []).append((process, channel.mode))

    def thread(self, pid: int, tid: int) -> Thread:
        return next((thread for thread in self.processes[pid].threads if thread.tid == tid), Thread(tid=tid))

    def children(self, process: Process) -> list[Process]:
        return [other for other in self.snapshot.processes if other.parent == process.pid]

    def workers(self, process: Process) -> list[Process]:
        """The children that multiprocessing or a bare fork made for it, a fork server's included."""
        found = []
        for child in self.children(process):
            frames = own_frames(child, main_thread(child) or Thread(tid=0))
            if find_frame(frames[-3:], "multiprocessing/forkserver.py", "main") and not child.forked:
                found += self.children(child)
            elif (
                (child.forked and child.python) or child.state == "Z" or find_frame(frames, "multiprocessing/spawn.py")
            ):
                found.append(child)
        return found

    def is_resting(self, process: Process) -> bool:
        return (thread := main_thread(process)) is not None and is_idle(process, thread)

    def holders(self, channel: str, *modes: str) -> list[Process]:
        found = {process.pid: process for process, mode in self._holders.get(channel, ()) if not modes or mode in modes}
        return list(found.values())

    def peers(self, process: Process, socket: str) -> list[Process]:
        return [peer for c in process.channels if c.id == socket and c.peer for peer in self.holders(c.peer)]

    def fork_of(self, process: Process) -> Fork | None:
        """The recorded fork that made a process, with what the warm-up's audit saw at the same place."""
        parent = self.processes.get(process.parent)
        forks = [fork for fork in self.snapshot.forks if process.forked and parent and fork.pid == parent.inner_pid]
        frames = {frame for thread in process.threads for frame in thread.frames}
        # The kernel rounds a birth down to 10 ms, and a fork is recorded once it is over.
        born = self.snapshot.at - process.age + 0.01
        return min(forks, key=lambda fork: (fork.site not in frames, abs(fork.at - born)), default=None)

    def audit_of(self, process: Process) -> Fork | None:
        fork = self.fork_of(process)
        return next((audited for audited in self.snapshot.audit if fork and audited.site == fork.site), None)

    def fork_site(self, process: Process) -> Frame | None:
        if fork := self.fork_of(process):
            return fork.site
        thread = main_thread(process) or Thread(tid=0)
        return callers_frame(thread.frames[len(own_frames(process, thread)) :])

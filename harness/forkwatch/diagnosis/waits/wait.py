"""A wait, and the ways to find the threads that might end one."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from forkwatch.model.evidence import Basis, Process, Thread
from forkwatch.snapshot.roles import main_thread, own_frames, users_frames
from forkwatch.snapshot.tree import Tree, is_tcp_connection

Node = tuple[int, int]  # a process's id, and its thread's


class AwaitedThread(NamedTuple):
    """A thread that could end a wait. `thread` is None if only its process is known, as for a zombie."""

    process: Process
    thread: Thread | None

    @property
    def node(self) -> Node:
        return self.process.pid, self.thread.tid if self.thread else self.process.pid


class Wait(NamedTuple):
    kind: str  # rules select waits by this, and it is part of signatures
    awaited: list[AwaitedThread]
    basis: Basis = "guessed"  # of the edges to the awaited threads
    needs: Literal["all", "any"] = "any"  # of those threads
    outside: bool = False  # something outside the tree could end it
    variant: str = ""  # which of its kind's wordings fits
    values: Mapping[str, object] = {}  # for that wording


def main_threads(processes: list[Process]) -> list[AwaitedThread]:
    return [AwaitedThread(process, main_thread(process)) for process in processes]


def working_threads(tree: Tree, processes: list[Process]) -> list[AwaitedThread]:
    """Returns the main thread of each process that is no idle worker, or the thread that runs the user's code."""
    found = []
    for process in (process for process in processes if not tree.is_resting(process)):
        users = [thread for thread in process.threads if users_frames(own_frames(process, thread))]
        is_delegating = users and users[0].tid != process.pid and not process.forked
        found.append(AwaitedThread(process, users[0] if is_delegating else main_thread(process)))
    return found


def other_threads(tree: Tree, process: Process, thread: Thread | None) -> list[AwaitedThread]:
    """Returns the process's other Python threads, apart from those that wait for work."""
    return [AwaitedThread(process, each) for each in tree.threads_at_work(process) if each is not thread]


def own_workers(tree: Tree, process: Process) -> list[AwaitedThread]:
    """Returns the busy workers of a process, and whatever it has launched that runs the user's code."""
    found = {each.pid: each for each in (*tree.workers(process), *tree.launched(process))}
    return working_threads(tree, list(found.values()))


def related_workers(tree: Tree, process: Process) -> list[AwaitedThread]:
    """Returns the process's own workers, and the busy sibling workers that it has a TCP connection to.

    These are the likely candidates when a wait does not identify the thread that could end it.
    """
    connected = [peer for c in process.channels if is_tcp_connection(c) for peer in tree.peers(process, c.id)]
    parent = tree.processes.get(process.parent)
    siblings = {worker.pid for worker in tree.workers(parent)} if parent and connected else set()
    peers = {peer.pid: peer for peer in connected if peer.pid in siblings and peer is not process}
    return own_workers(tree, process) + working_threads(tree, list(peers.values()))

"""Follows who waits for whom, to the end or to a cycle."""

from forkwatch.evidence.tree import Tree, callers_frame, main_thread, own_frames, stable_name, telling_frame
from forkwatch.evidence.waits import Target, wait_of
from forkwatch.model.evidence import Link, Process, Snapshot, Thread

_MOST_LINKS = 40
_MOST_BRANCHES = 6


def wait_chain(snapshot: Snapshot) -> list[Link]:
    tree = Tree(snapshot)
    links: list[Link] = []
    stepping = [process for process in snapshot.processes if process.inner_pid == snapshot.step_pid]
    for process in stepping or snapshot.processes[:1]:
        _follow(tree, (process, main_thread(process)), [], links, 1)
    # Remote calls leave no trace in the kernel, so a process that waits on a fork of itself is followed too.
    for process in snapshot.processes if not stepping else ():
        thread = main_thread(process)
        if process.python and thread and all(link.pid != process.pid for link in links):
            wait = wait_of(tree, process, thread)
            if wait.kind in ("child", "pool") and any(target.forked for target, _ in wait.targets):
                _follow(tree, (process, thread), [], links, 1)
    return links


def _who(tree: Tree, process: Process, thread: Thread, waiter: Link | None) -> str:
    name = (
        ""
        if process.name.startswith(("python", "pt_main_thread"))
        else process.name.partition("(")[0].removesuffix(".")
    )
    if thread.tid != process.pid:
        named = f"thread {thread.name}" if thread.name and thread.name != process.name else "a thread"
        return named if waiter and waiter.pid == process.pid else f"{named} of {name or 'another process'}"
    if waiter is None:
        return name or ("the main process" if process is tree.snapshot.processes[0] else "a worker process")
    if waiter.pid == process.pid:
        return "the main thread"
    mine = tree.processes[waiter.pid]
    relation = "child" if process.parent == mine.pid or process in tree.workers(mine) else "another process"
    relation = "its parent" if mine.parent == process.pid else relation
    return f"{relation} {name}" if name and process.name != mine.name else relation


def _follow(tree: Tree, target: Target, path: list[Link], links: list[Link], count: int) -> None:
    process, thread = target[0], target[1] or Thread(tid=target[0].pid)
    wait, frames = wait_of(tree, process, thread), own_frames(process, thread)
    link = Link(
        depth=len(path),
        pid=process.pid,
        tid=thread.tid,
        who=_who(tree, process, thread, path[-1] if path else None),
        wait=wait.kind,
        text=wait.text,
        frame=telling_frame(frames),
        count=count,
    )
    if link.frame and link.frame.origin == "stdlib":
        link.caller = callers_frame(frames)
    link.cycle = any(earlier.tid == link.tid and earlier.pid == link.pid for earlier in path)
    if len(links) >= _MOST_LINKS or (not link.cycle and any((e.pid, e.tid) == (link.pid, link.tid) for e in links)):
        return
    links.append(link)
    alike: dict[object, list[Target]] = {}
    for other in () if link.cycle else wait.targets:
        on_path = any(other[1] and (e.pid, e.tid) == (other[0].pid, other[1].tid) for e in path)
        stack = tuple(map(stable_name, own_frames(other[0], other[1]))) if other[1] else ()
        alike.setdefault((on_path, other[0].name, other[1] and other[1].syscall, stack), []).append(other)
    for group in list(alike.values())[:_MOST_BRANCHES]:
        _follow(tree, group[0], [*path, link], links, len(group))

"""Waits for a child to exit, and for a pool's result."""

from forkwatch.diagnosis.waits.wait import Wait, main_threads, other_threads, working_threads
from forkwatch.model.evidence import Frame, Process, Thread
from forkwatch.snapshot.roles import EXECUTOR, POOL, find_frame
from forkwatch.snapshot.tree import Tree


def on_child(tree: Tree, process: Process, thread: Thread, frames: list[Frame]) -> Wait | None:
    joining = find_frame(frames[:6], "multiprocessing/process.py", "join")
    is_polling = find_frame(frames[:2], "subprocess.py", "_wait", "_try_wait")
    if thread.syscall not in ("wait4", "waitid") and not joining and not is_polling:
        return None
    children = tree.workers(process) if joining else tree.children(process)
    named = [child for child in children if f"pid:{child.inner_pid}" in thread.waits_on]
    if not named:
        writers = {holder.pid for pipe in thread.waits_on for holder in tree.holders(pipe, "write")}
        named = [child for child in children if child.pid in writers]
    awaited = main_threads(named) or working_threads(tree, children) or main_threads(children)
    return Wait("child", awaited, "seen", "all") if named else Wait("child", awaited, "derived")


def on_pool(tree: Tree, process: Process, thread: Thread, frames: list[Frame]) -> Wait | None:
    result = frames and frames[0].file == "threading.py" and find_frame(frames[:4], POOL, "wait", "get", "next")
    managing = find_frame(frames[:4], EXECUTOR, "wait_result_broken_or_wakeup", "_queue_management_worker")
    if not result and not (managing and thread.syscall != "futex"):
        return None
    workers = tree.workers(process)
    awaited = working_threads(tree, workers)
    awaited += [
        t
        for t in other_threads(tree, process, thread)
        if t.thread
        and find_frame(t.thread.frames[-8:], POOL, "worker", "_handle_workers", "_handle_tasks", "_handle_results")
    ]
    return Wait("pool", awaited, "derived", variant="idle" if workers and all(map(tree.is_resting, workers)) else "")

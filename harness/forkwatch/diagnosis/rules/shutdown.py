"""The rule for a program that has finished its work, and hangs while the interpreter exits."""

from forkwatch.diagnosis.case import Case, Waiter
from forkwatch.diagnosis.claims import Match, guessed, seen
from forkwatch.snapshot.roles import callers_frame, is_timer, stable_name

_AT_WORK = ("running", "sleep", "child", "native", "signal")
_EXITS = (("threading.py", "_shutdown"), ("multiprocessing/util.py", "_exit_function"))


def wait_during_exit(case: Case) -> Match | None:
    for link, process, _, frames in case.waiters():
        frame = next((frame for frame in reversed(frames) if (frame.file, frame.function) in _EXITS), None)
        if frame:
            below = [other for other in case.waiters() if other.link.depth == link.depth + 1]
            parent = case.tree.processes.get(process.parent)
            is_worker = bool(parent and process in case.tree.workers(parent))
            return Match(
                guessed("wait_during_exit", is_worker=is_worker, is_threads=frame.file == "threading.py"),
                (frame.function, *sorted({stable_name(callers_frame(other.frames)) for other in below})),
                [seen("is_exiting", frame)],
                is_cause=not (below and all(_may_finish(case, each) for each in below)),
            )
    return None


def _may_finish(case: Case, waiter: Waiter) -> bool:
    """Returns whether a thread is at work or being read from, and in no loop that only a request to stop would end."""
    is_looping = any(statement.kind == "while" for statement in waiter.thread.inside)
    is_working = waiter.link.wait == "pipe write" or (waiter.link.user and waiter.link.wait in _AT_WORK)
    return bool(is_working or is_timer(waiter.frames)) and waiter.node in case.graph.moving and not is_looping

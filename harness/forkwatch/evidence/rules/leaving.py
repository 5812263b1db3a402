"""The rule for a program that has finished its work, and hangs while the interpreter exits."""

from forkwatch.evidence.roles import callers_frame, is_timer, stable_name
from forkwatch.evidence.rules.case import Case, Match, Waiter, match

_AT_WORK = ("running", "sleep", "child", "native", "signal")
_EXITS = {
    ("threading.py", "_shutdown"): "threads that are not daemons",
    ("multiprocessing/util.py", "_exit_function"): "child processes and queues",
}


def wait_during_exit(case: Case) -> Match | None:
    for link, process, _, frames in case.waiters():
        frame = next((frame for frame in reversed(frames) if (frame.file, frame.function) in _EXITS), None)
        if frame:
            below = [other for other in case.waiters() if other.link.depth == link.depth + 1]
            parent = case.tree.processes.get(process.parent)
            is_worker = parent and process in case.tree.workers(parent)
            found = match(
                "wait_during_exit",
                f"{'a worker' if is_worker else 'the program'} has finished, and waits as the interpreter exits",
                (frame.function, *sorted({stable_name(callers_frame(other.frames)) for other in below})),
                [("its own code has returned; this wait is part of Python's exit", frame)],
                f"on exit Python waits for {_EXITS[frame.file, frame.function]}, and nothing tells them to stop",
                "stop and join them before the end, or make them daemons",
            )
            return found._replace(diagnosis=None) if below and all(_may_finish(case, each) for each in below) else found
    return None


def _may_finish(case: Case, waiter: Waiter) -> bool:
    """Returns whether a thread is at work or being read from, and in no loop that only a request to stop would end."""
    is_looping = any(statement.kind == "while" for statement in waiter.thread.inside)
    is_working = waiter.link.wait == "pipe write" or (waiter.link.user and waiter.link.wait in _AT_WORK)
    return bool(is_working or is_timer(waiter.frames)) and waiter.node in case.graph.moving and not is_looping

"""Rules for a wait on a queue, a barrier or a result that no thread is left to serve."""

from typing import NamedTuple

from forkwatch.evidence.roles import (
    EXECUTOR,
    FUTURES,
    POOL,
    QUEUES,
    THREAD_POOL,
    callers_frame,
    find_frame,
    is_idle,
    is_untimed,
    stable_name,
)
from forkwatch.evidence.rules.case import Case, Match, Seen, Waiter, match

_SERVED_BY_TASKS = ("asyncio/queues.py", "asyncio/locks.py", "asyncio/streams.py")
_OWN_POOL = "give the inner tasks another pool, or wait outside the pool"


class _Service(NamedTuple):
    """A loop that a thread runs for others."""

    file: str
    functions: tuple[str, ...]
    server: str
    remedy: str
    has_peers: bool = False


class _Handoff(NamedTuple):
    files: tuple[str, ...]
    method: str
    awaited: str
    inferred: str
    remedy: str


_SERVICES = (
    _Service(
        "asyncio/base_events.py", ("_run_once",), "the event loop's thread", "await it, or wait from another thread"
    ),
    _Service(POOL, ("_handle_results",), "the pool's result thread", "do not wait for the pool inside its callback"),
    _Service(
        EXECUTOR,
        ("process_result_item", "_queue_management_worker"),
        "the executor's manager thread",
        "do not wait for the executor inside its callback",
    ),
    _Service(THREAD_POOL, ("_worker",), "every worker of the pool", _OWN_POOL, has_peers=True),
    _Service(POOL, ("worker",), "every worker of the pool", _OWN_POOL, has_peers=True),
)
# A wait that leads to others comes first.
_HANDOFFS = (
    _Handoff(
        ("queue.py", QUEUES),
        "join",
        "a queue's tasks to be done",
        "an item was never marked with task_done(), or never taken",
        "call task_done() for every get(), in a `finally`, and keep the consumers running until then",
    ),
    _Handoff(
        ("queue.py", QUEUES),
        "put",
        "room in a full queue",
        "its consumers have ended, have not started, or wait for something else",
        "take items out while they are put in, or give put() a timeout",
    ),
    _Handoff(
        ("threading.py",),
        "_wait",
        "the other parties of a barrier",
        "fewer parties reach the barrier than it was made for",
        "make every party arrive, or abort() the barrier when one leaves",
    ),
    _Handoff(
        ("threading.py",),
        "acquire",
        "a semaphore",
        "a permit was taken and never released",
        "release it on every path, as `with` does",
    ),
    _Handoff(
        ("queue.py", QUEUES),
        "get",
        "an item from a queue",
        "its producers have ended, or wait themselves, without putting as many items or end markers as are expected",
        "put an end marker for each consumer, in a `finally`, or give get() a timeout",
    ),
)


def _may_be_called_back(waiter: Waiter) -> bool:
    """Returns whether a signal, or a native thread that is awake or watches files, could run Python code."""
    native = [thread for thread in waiter.process.threads if not thread.frames]
    expects_signal = (waiter.process.alarm or waiter.process.user_signal) and not waiter.thread.handling
    return expects_signal or any(thread.wakeups or thread.syscall != "futex" for thread in native)


def _is_all_still(case: Case, waiter: Waiter) -> bool:
    """Returns whether no thread that could serve this wait can move."""
    is_shared = "futex:private" not in waiter.thread.waits_on
    processes = case.tree.processes.values() if is_shared else [waiter.process]
    python = [each for each in processes if each.python and not case.tree.is_resting(each)]
    actors = [(each.pid, t.tid) for each in python for t in each.threads if t.frames and not is_idle(each, t)]
    launchers = {link.pid for link in case.chain if case.is_launcher(link)}
    is_unread = any(not thread.frames for each in python for thread in each.threads[:1])
    moving = [
        node
        for node in actors
        if node in case.graph.moving and node[0] not in launchers and not _is_waiting_on(case, node, waiter)
    ]
    return is_untimed(waiter.thread) and not moving and not _may_be_called_back(waiter) and not is_unread


def _is_waiting_on(case: Case, node: tuple[int, int], waiter: Waiter) -> bool:
    """Returns whether a thread moves only because it polls for the waiter, as a supervisor of processes does."""
    above = case.path_to(waiter.link)[:-1]
    return any((link.pid, link.tid) == node and link.wait in ("child", "thread", "pool") for link in above)


def waits_for_its_own_service(case: Case) -> Match | None:
    for waiter in case.waiters("signal", "pool", "thread"):
        frames = waiter.frames
        wait = find_frame(frames[:4], FUTURES) or find_frame(frames[:4], POOL, "wait", "next")
        if not wait or not _is_all_still(case, waiter):
            continue
        for file, functions, server, remedy, has_peers in _SERVICES:
            queues = {name for name in waiter.thread.objects if "Queue@" in name}
            spare = [t for t in waiter.process.threads if is_idle(waiter.process, t) and queues & set(t.objects)]
            if find_frame(frames, file, *functions) and not (spare and has_peers):
                if waiter.thread.tid == waiter.process.pid and file == POOL:
                    break  # a worker process, which serves only its own task
                return match(
                    "waits_for_its_own_service",
                    f"{server} waits for work that is queued behind it",
                    (waiter.place,),
                    [("no other thread of the process can move", None)],
                    "the awaited work is queued behind the very call that waits for it",
                    remedy,
                )
    return None


def stuck_in_a_handler(case: Case) -> Match | None:
    for waiter in case.waiters("signal", "lock", "thread", "semaphore"):
        if (handling := waiter.thread.handling) and handling[1] in waiter.frames and _is_all_still(case, waiter):
            return match(
                "stuck_in_a_handler",
                f"a {handling[0]} handler waits, and keeps the code that it interrupted from running",
                (handling[0], waiter.place),
                [(f"it is inside a {handling[0]} handler", handling[1]), ("no other thread can move", None)],
                "a handler runs on top of the main thread, so it cannot wait for anything that this thread does",
                "let the handler only set a flag, or exit",
            )
    return None


def holder_is_stuck(case: Case) -> Match | None:
    for waiter in case.waiters("lock", "semaphore"):
        wait = case.wait_at(waiter.link)
        holder = next((each for each in case.waiters() if wait.awaited and each.node == wait.awaited[0].node), None)
        if wait.needs == "all" and holder and holder.link.wait in ("lock", "signal") and _is_all_still(case, waiter):
            return match(
                "holder_is_stuck",
                "a lock's holder waits for something else, which no thread is left to bring",
                (holder.place,),
                [(f"{holder.link.who} owns the lock, and no other thread can move", None)],
                "it waits inside its locked section, or an exception made it leave that section without releasing",
                "release the lock before that wait, and raise no exception into a thread from outside",
            )
    return None


def nobody_left(case: Case) -> Match | None:
    for files, method, what, inferred, remedy in _HANDOFFS:
        for waiter in case.waiters("signal", "semaphore", "pipe read"):
            is_it = any(find_frame(waiter.frames[:5], file, method) for file in files)
            if is_it and waiter.link.user and _is_all_still(case, waiter):
                seen: Seen = [("it waits with no timeout, and no thread that could serve it can move", None)]
                title = f"a thread waits for {what}, and nobody is left to serve it"
                died = [each for each in case.tracebacks if find_frame(each.frames, "threading.py", "_bootstrap_inner")]
                if not died and waiter.link.frame != waiter.link.user[0]:
                    continue  # a library's own queue, whose protocol is not known here
                for traceback in died[-1:]:
                    seen.append(
                        (f"a thread died of {traceback.exception}: {traceback.message[:80]}", traceback.frames[0])
                    )
                    title = f"a thread died, and another still waits for {what}"
                    inferred = "the thread that died was the one to serve this wait, and nothing tells the waiter"
                    remedy = f"fix that error, and {remedy}"
                return match("nobody_left", title, (method, waiter.place), seen, inferred, remedy)
    return None


def tasks_wait_for_each_other(case: Case) -> Match | None:
    for waiter in case.waiters("event loop"):
        tasks = waiter.process.tasks
        # An event or a bare future may be set by a signal handler, as a server's request to stop is.
        is_open = any((each[0].file, each[0].function) == ("asyncio/locks.py", "wait") for each in tasks)
        stuck = [each for each in tasks if each[0].file in _SERVED_BY_TASKS]
        if stuck and not is_open and not _may_be_called_back(waiter) and waiter.node not in case.graph.moving:
            calls = " and ".join(list(dict.fromkeys(f"{each[0].function}()" for each in stuck))[:3])
            return match(
                "tasks_wait_for_each_other",
                "every task of an event loop waits for another of its tasks",
                tuple(sorted({f"{stable_name(each[0])} {stable_name(callers_frame(each))}" for each in stuck})),
                [("the loop has no timer, no connection to the outside, and no other thread that can move", None)],
                f"only these tasks could end the waits in {calls}, and each of them is waiting itself",
                "do what the other tasks wait for (put, release or close) before awaiting them, or add a timeout",
            )
    return None

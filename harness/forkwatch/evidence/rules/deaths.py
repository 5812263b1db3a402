"""Rules for a worker that died while something of it was still needed."""

import signal

from forkwatch.evidence.roles import callers_frame, find_frame, is_untimed, pool_thread, stable_name, users_frames
from forkwatch.evidence.rules.case import Case, Match, Seen, Waiter, match
from forkwatch.model.evidence import Exit, Process
from forkwatch.model.words import ending

_WAITING = ("multiprocessing/synchronize.py", "threading.py")


def _deaths(case: Case, process: Process) -> list[Exit]:
    """Returns the workers that ended badly. SIGTERM is how a parent ends them on purpose, unless a pool missed one."""
    exits = case.tree.exits_of_workers(process)
    return [each for each in exits if each.exit and (each.exit != -signal.SIGTERM or each.reaper != "process")]


def _was_replaced(case: Case, process: Process) -> bool:
    """Returns whether a pool has a replacement worker. It starts its first workers before its threads."""
    manager = pool_thread(process, "_handle_workers")
    return bool(manager and any(worker.pid > manager.tid > 0 for worker in case.tree.workers(process)))


def _awaits_workers(case: Case, waiter: Waiter) -> bool:
    wait, workers = case.wait_at(waiter.link), {worker.pid for worker in case.tree.workers(waiter.process)}
    if wait.kind == "sleep":
        return bool(waiter.thread.wakeups and pool_thread(waiter.process, "_handle_workers"))
    is_own = all(each.process.pid in workers or each.process is waiter.process for each in wait.awaited)
    return wait.kind in ("pool", "semaphore") or (is_own and not wait.outside)


def _death_seen(case: Case, deaths: list[Exit]) -> Seen:
    printed = [(f"the last error printed is {t.exception}: {t.message[:80]}", t.frames[0]) for t in case.tracebacks]
    return [
        (f"a worker {ending(deaths[-1].exit)}" if deaths else "a worker is newer than its pool", None),
        *printed[-1:],
    ]


def _why_it_died(deaths: list[Exit]) -> str:
    if deaths and deaths[-1].exit == -signal.SIGTERM:
        return "ask workers to stop instead of terminating them"
    if deaths and deaths[-1].exit != -signal.SIGKILL:
        return "fix what ended the worker"
    return "find out why it died (the out-of-memory killer is common)"


def worker_died(case: Case) -> Match | None:
    for waiter in case.waiters("pool", "pipe read", "socket read", "semaphore", "sleep"):
        process, workers = waiter.process, case.tree.workers(waiter.process)
        deaths, has_pool = _deaths(case, process), pool_thread(process, "_handle_workers")
        # A pool with maxtasksperchild replaces healthy workers too, and the probe sees those exit with 0.
        is_renewal = waiter.link.wait != "pool" and (case.tree.exits_of_workers(process) or waiter.link.wait == "sleep")
        is_replaced = _was_replaced(case, process) and not is_renewal
        is_still = all(worker.state == "Z" or case.tree.is_resting(worker) for worker in workers)
        results = pool_thread(process, "_handle_results")
        if results and users_frames(results.frames):
            continue  # it is in a callback, and holds up every result
        if (deaths or is_replaced) and is_still and _awaits_workers(case, waiter):
            notice = "ProcessPoolExecutor notices and raises" if has_pool else "check its exitcode while you wait"
            return match(
                "worker_died",
                "a worker died, and its result is still awaited",
                (stable_name(callers_frame(waiter.frames)),),
                _death_seen(case, deaths),
                "a worker was killed, crashed or exited in the middle of a task, and nothing tells the waiter",
                f"{_why_it_died(deaths)}; {notice}",
            )
    return None


def lock_holder_died(case: Case) -> Match | None:
    for waiter in case.waiters("semaphore"):
        parent = case.tree.processes.get(waiter.process.parent)
        family = [each for each in (waiter.process, parent, parent and case.tree.processes.get(parent.parent)) if each]
        deaths = [each for member in family for each in case.tree.exits_of_workers(member) if each.exit]
        workers = {worker.pid for member in family for worker in case.tree.workers(member)}
        is_anyone_moving = any(
            pid in workers for pid, _ in case.graph.moving if not case.tree.is_resting(case.tree.processes[pid])
        )
        if deaths and not is_anyone_moving and is_untimed(waiter.thread) and case.wait_at(waiter.link).needs == "guess":
            is_lock = not any(find_frame(waiter.frames[:3], file, "wait", "_wait") for file in _WAITING)
            return match(
                "lock_holder_died" if is_lock else "awaited_worker_died",
                f"a worker died, and {'a shared lock that it held' if is_lock else 'its signal'} is still awaited",
                (waiter.place,),
                [*_death_seen(case, deaths), ("no living worker can move", None)],
                "a lock shared between processes is not released when its holder dies"
                if is_lock
                else "the worker ended before it set the event or reached the barrier",
                f"{_why_it_died(deaths)}, and wait with a timeout",
            )
    return None

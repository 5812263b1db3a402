"""Rules for process pools that wait for a result that will never come."""

from collections import Counter

from forkwatch.diagnosis.case import Case
from forkwatch.diagnosis.claims import Match, derived, guessed, seen
from forkwatch.snapshot.roles import (
    EXECUTOR,
    FUTURES,
    POOL,
    QUEUES,
    callers_frame,
    find_frame,
    own_frames,
    pool_thread,
    stable_name,
)

_REPEATS = 3


def missing_main_guard(case: Case) -> Match | None:
    for traceback in case.tracebacks:
        if find_frame(traceback.frames, "multiprocessing/spawn.py", "_check_not_importing_main"):
            return Match(
                derived("missing_main_guard"), (), [seen("failed_importing_main", callers_frame(traceback.frames))]
            )
    return None


def endless_respawning(case: Case) -> Match | None:
    snapshot = case.snapshot
    failures = Counter((each.exception, stable_name(each.frames[0])) for each in case.tracebacks)
    repeated = next((key for key, count in failures.most_common(1) if count >= _REPEATS), None)
    pools = [waiter.process for waiter in case.waiters("pool") if pool_thread(waiter.process, "_handle_workers")]
    workers = [worker for pool in pools for worker in case.tree.workers(pool)]
    young = any(process.age < 2 < snapshot.processes[0].age for process in snapshot.processes)
    # With maxtasksperchild a healthy pool replaces its workers too, but those are seen at work.
    at_work = any(callers_frame(own_frames(worker, thread)) for worker in workers for thread in worker.threads)
    forking_fast = len(snapshot.forks) >= 50 and snapshot.forks[-1].at - snapshot.forks[-20].at < 2
    dying_silently = pools and not at_work and forking_fast and not case.tracebacks
    dying_with_errors = repeated and (snapshot.started or young or pools)
    if not dying_with_errors and not dying_silently:
        return None
    last = next((t for t in reversed(case.tracebacks) if (t.exception, stable_name(t.frames[0])) == repeated), None)
    observed = guessed("workers_keep_failing", last.frames[0], error=last) if last else seen("workers_are_forked_fast")
    return Match(guessed("endless_respawning"), repeated or (), [observed])


def result_thread_died(case: Case) -> Match | None:
    for waiter in case.waiters("pool"):
        if pool_thread(waiter.process, "_handle_workers") and not pool_thread(waiter.process, "_handle_results"):
            cause = next((t for t in case.tracebacks if find_frame(t.frames, POOL, "_handle_results")), None)
            observed = [seen("no_result_thread"), *([seen("died_of", cause.frames[0], error=cause)] if cause else [])]
            return Match((derived if cause else guessed)("result_thread_died"), (), observed)
    return None


def result_was_dropped(case: Case) -> Match | None:
    if not (dropped := next((each for each in case.tracebacks if find_frame(each.frames, QUEUES, "_feed")), None)):
        return None
    for waiter in case.waiters("pipe read"):
        awaited = {each.node for each in case.wait_at(waiter.link).awaited}
        if find_frame(waiter.frames[:6], QUEUES, "get") and not awaited & case.graph.moving:
            key = (dropped.exception, stable_name(callers_frame(waiter.frames)))
            return Match(guessed("result_was_dropped"), key, [seen("feeder_printed", dropped.frames[0], error=dropped)])
    return None


def pool_has_no_workers(case: Case) -> Match | None:
    for waiter in case.waiters("pool"):
        is_executor = find_frame(waiter.frames, EXECUTOR) and not waiter.thread.wakeups and not case.snapshot.started
        children = [child for child in case.tree.children(waiter.process) if child.state != "Z"]
        is_empty = not case.tree.workers(waiter.process) and all(map(case.tree.is_resting, children))
        above = case.path_to(waiter.link)[:-1]
        is_awaited = above and find_frame(case.graph.threads[above[-1].pid, above[-1].tid].frames[:4], FUTURES)
        if is_executor and is_empty and is_awaited:
            return Match(guessed("pool_has_no_workers"), (), [seen("no_worker_is_left")])
    return None


def executor_missed_its_shutdown(case: Case) -> Match | None:
    for waiter in case.waiters("thread"):
        closing = find_frame(waiter.frames, EXECUTOR, "shutdown", "_python_exit")
        workers = case.tree.workers(waiter.process)
        managing = any(other.process is waiter.process for other in case.waiters("pool"))
        if closing and managing and workers and all(map(case.tree.is_resting, workers)):
            return Match(guessed("executor_missed_its_shutdown"), (), [derived("no_worker_has_a_job")])
    return None

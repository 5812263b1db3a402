"""Divides a step's wall time into work, waiting, and queueing for a CPU that other programs held.

The kernel counts these exactly for the thread that runs the step. But while that thread waits for other threads or
processes, their queueing delays it too, and their counters go when they end. So those are sampled.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from forkwatch.model.records import Spent
from forkwatch.reading import procfs

_SHORTEST_INTERVAL = 0.005
_COST_SHARE = 0.05  # of a core, at most
_LAST_WAIT = 0.03  # the kernel counts a wait once it is over, so a thread's last one may be missed
_AGE_SHARE = 0.002  # a long trial is sampled less often


class Stretch(NamedTuple):
    """One thread's run of a step, by that thread's own counters."""

    thread: int
    began: float
    seconds: float
    work: float = 0.0
    queued: float = 0.0
    is_counted: bool = True  # some kernels do not count queueing


class _Interval(NamedTuple):
    began: float
    ended: float
    runnable: frozenset[int]  # at its end
    has_sleeper: bool  # then the job may be waiting for the clock, which queueing does not delay
    used: dict[int, tuple[float, float]]  # the work and the queueing of each thread that had any
    machine: tuple[float, float]  # its busy and stolen seconds so far
    cores: int  # that the threads which ran were allowed, or 0. A job that pins itself queues behind itself


class Timeline:
    def __init__(self) -> None:
        self.due = 0.0
        self._intervals: list[_Interval] = []
        self._counters: dict[int, tuple[float, float]] = {}

    def sample(self, root: int, started: float) -> None:
        now, cpu = time.monotonic(), time.thread_time()
        proc, tree = procfs.own_view(root)
        runnable, has_sleeper, used, allowed = set(), False, {}, 0
        for tasks in (f"{proc}/{process.pid}/task" for process in tree[1:]):
            for tid in procfs.numbers_in(tasks):
                if (entry := procfs.stat(tid, tasks)) and entry.state == "R":
                    runnable.add(tid)
                elif not has_sleeper:
                    has_sleeper = "nanosleep" in procfs.read(f"{tasks}/{tid}/wchan")
                earlier = self._counters.get(tid, (0.0, 0.0))
                if (counters := procfs.scheduled(tid, tasks)) and counters > earlier:
                    used[tid], self._counters[tid] = (counters[0] - earlier[0], counters[1] - earlier[1]), counters
                    allowed |= procfs.allowed_cores(tid, tasks)
        began = self._intervals[-1].ended if self._intervals else started
        machine, cores = procfs.busy_and_stolen(), allowed.bit_count()
        self._intervals.append(_Interval(began, now, frozenset(runnable), has_sleeper, used, machine, cores))
        self.due = now + max(_SHORTEST_INTERVAL, (time.thread_time() - cpu) / _COST_SHARE, (now - started) * _AGE_SHARE)

    def _during(self, stretch: Stretch) -> Iterator[_Interval]:
        """Yields the intervals that were sampled during the stretch, the first cut to fit."""
        for interval in self._intervals:
            if max(stretch.began, interval.began) < interval.ended <= stretch.began + stretch.seconds:
                began = max(stretch.began, interval.began)
                share = (interval.ended - began) / (interval.ended - interval.began)
                used = {tid: (ran * share, waited * share) for tid, (ran, waited) in interval.used.items()}
                yield interval._replace(began=began, used=used)

    def spent(self, stretch: Stretch, cores: int) -> Spent:
        during = list(self._during(stretch))
        work = parallel = least = 0.0
        for interval in during:
            work += sum(ran for tid, (ran, _) in interval.used.items() if tid != stretch.thread)
            total, usable = sum(ran for ran, _ in interval.used.values()), min(cores, interval.cores or cores)
            parallel += total * (1 - 1 / max(1, min(usable, len(interval.runnable))))
            least += total / usable if usable < cores else 0.0
        waiting = max(0.0, stretch.seconds - stretch.work - stretch.queued)
        lost = _lost_by_others(during, stretch.thread, waiting, cores)
        lost += stretch.queued + min(waiting - lost, _stolen(during, stretch))
        work += stretch.work
        lost = max(0.0, min(lost, stretch.seconds - max(stretch.work, work / cores, least)))
        return Spent(round(work, 7), round(lost, 7), round(parallel, 7))


def _stolen(intervals: list[_Interval], stretch: Stretch) -> float:
    """Returns how long a hypervisor may have held up the thread. Its own counters make that look like a wait."""
    if len(intervals) < 2:
        return 0.0
    busy, stolen = (last - first for first, last in zip(intervals[0].machine, intervals[-1].machine, strict=True))
    never_waited = all(stretch.thread in each.runnable for each in intervals)
    return stolen if never_waited else stretch.work * stolen / max(busy, stretch.work, stolen, 1e-9)


def _lost_by_others(intervals: list[_Interval], thread: int, waiting: float, cores: int) -> float:
    """Returns how much of a thread's waiting went by while the other threads queued behind other programs."""
    blocked = [each for each in intervals if thread not in each.runnable]
    others = [used for each in intervals for tid, used in each.used.items() if tid != thread]
    work, queued = sum(ran for ran, _ in others), sum(waited for _, waited in others)
    if not (blocked and work):
        return 0.0
    scale = waiting / sum(each.ended - each.began for each in blocked)
    awaited = [each for each in blocked if each.runnable and not each.has_sleeper]
    busy = [(scale * (each.ended - each.began), len(each.runnable)) for each in awaited]
    # Threads that outnumber the cores queue for each other, which the user would wait for on any machine.
    by_share = sum(seconds * max(0.0, 1 - work / (work + queued) * max(1, count / cores)) for seconds, count in busy)
    # What is left of the wait after their work is more exact, unless threads came and went between the samples.
    total = sum(seconds for seconds, _ in busy)
    by_work = total - work * total / (sum(seconds * min(cores, count) for seconds, count in busy) or 1)
    return max(by_share, min(by_work, by_share + _LAST_WAIT * queued / (work + queued)))

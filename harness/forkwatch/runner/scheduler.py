"""Keeps the CPU slots full: builds environments, launches trials, parks those that look stuck, stores results."""

import os
import random
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

import msgspec

from forkwatch.environments.building import build, is_built
from forkwatch.environments.cache import Cache
from forkwatch.environments.resolving import Resolution
from forkwatch.model.errors import Unavailable
from forkwatch.model.planning import Environment, Job, Plan
from forkwatch.model.records import Status, Trial
from forkwatch.plan.groups import connected
from forkwatch.runner.limits import Limits
from forkwatch.runner.listener import Listener, Progress
from forkwatch.runner.rounds import Group, Ticket
from forkwatch.runner.workers import Workers
from forkwatch.store.writing import RunWriter
from forkwatch.trial.execute import DeviceUnhealthy, Result, Setting, Skipped, Void, run_trial

MOST_IN_FLIGHT = 128
_ATTEMPTS = 3
_PROGRESS_EVERY = 0.25


class Scheduler:
    """All state belongs to the thread that calls `measure`."""

    def __init__(self, cache: Cache, setting: Setting, writer: RunWriter, limits: Limits, listener: Listener) -> None:
        self._cache, self._setting, self._writer = cache, setting, writer
        self._limits, self._listener = limits, listener
        self._workers = Workers()
        self._shuffle = random.Random(writer.run.header.seed)
        self._environments: dict[str, Environment] = {}  # by cell
        self._to_build: deque[tuple[Resolution, list[Job]]] = deque()
        self._jobs: list[Job] = []  # those that may still get trials
        self._building: Job | None = None
        self._flying: dict[Ticket, Group] = {}
        self._outcomes: Counter[str] = Counter()
        self._spent: Counter[str] = Counter()  # milliseconds of slot time, by cell
        self._last_tick = self._last_progress = 0.0

    def measure(self, plan: Plan, resolutions: dict[str, Resolution], on_decided: Callable[[list[str]], None]) -> bool:
        """Returns whether every trial that was wanted has run."""
        groups = [Group(part, self._writer.run, self._shuffle) for part in connected(plan)]
        self._jobs = [job for group in groups for job in group.jobs.values()]
        self._queue_builds(self._jobs, resolutions)
        try:
            while groups and not self._limits.interrupted.is_set() and time.monotonic() < self._limits.until:
                self._park_and_wake()
                self._start_build()
                self._start_trials(groups)
                for group in [group for group in groups if group.is_finished()]:
                    groups.remove(group)
                    self._jobs = [job for job in self._jobs if job.cell.id not in group.jobs]
                    on_decided(list(group.jobs))
                if not groups or (not self._workers and self._is_out_of_time(groups)):
                    break
                self._report(groups)
                self._workers.receive()
        finally:
            self._abandon()
        return not groups

    def _abandon(self) -> None:
        """Ends what is in flight. Trials that finish meanwhile are still stored."""
        self._to_build.clear()
        for ticket in self._flying:
            ticket.watch.abandon.set()
        if self._building:
            self._cache.cancelled.set()
        self._workers.finish()

    def _mark(self, job: Job, status: Status, reason: str) -> None:
        cell = self._writer.run.cells[job.cell.id]
        self._writer.add_cell(msgspec.structs.replace(cell, status=status, reason=reason))

    def _queue_builds(self, jobs: list[Job], resolutions: dict[str, Resolution]) -> None:
        needed: dict[str, tuple[Resolution, list[Job]]] = {}
        for job in jobs:
            if job.cell.id in resolutions and job.cell.id not in self._environments:
                needed.setdefault(resolutions[job.cell.id].key, (resolutions[job.cell.id], []))[1].append(job)
        for resolution, users in needed.values():
            if is_built(self._cache, resolution):
                self._built(users, build(self._cache, resolution))
            else:
                self._to_build.append((resolution, users))

    def _start_build(self) -> None:
        # With one slot nothing may overlap; with more, a build takes the next slot that a trial leaves.
        room = self._awake() < self._limits.slots and not any(map(self._holds_machine, self._flying))
        if self._to_build and not self._building and room:
            resolution, users = self._to_build.popleft()
            self._building = users[0]
            for ticket in self._flying:
                ticket.overlapped = True
            self._workers.start(partial(build, self._cache, resolution), partial(self._built, users))

    def _built(self, users: list[Job], result: object) -> None:
        self._building = None
        for job in users:
            if isinstance(result, Environment):
                self._environments[job.cell.id] = result
            elif not isinstance(result, Unavailable):
                assert isinstance(result, Exception)
                raise result
            elif not self._cache.cancelled.is_set():
                self._mark(job, "unavailable", str(result))

    def _awake(self) -> int:
        return sum(ticket.parked_since is None for ticket in self._flying)

    def _slots_taken(self) -> float:
        return sum(group.slots_taken(ticket) for ticket, group in self._flying.items()) + bool(self._building)

    def _is_exclusive(self, job: Job) -> bool:
        """Whether this trial could collide with another, on a port, in /dev/shm or on a GPU."""
        shares_machine = self._setting.sandbox.refusal is not None and not job.overlap
        return self._limits.slots == 1 or job.cell.network == "host" or shares_machine or self._is_on_gpu(job)

    def _is_on_gpu(self, job: Job) -> bool:
        traits = job.scenario.traits
        return bool(self._setting.gpus and (job.needs or traits.uses_gpu or traits.check_devices))

    def _stop_gpu_trials(self, why: str) -> None:
        for job in filter(self._is_on_gpu, self._jobs):
            self._mark(job, "unavailable", f"{why}, so no further GPU trial ran. Check nvidia-smi.")

    def _holds_machine(self, ticket: Ticket) -> bool:
        return self._is_exclusive(ticket.job) or (ticket.solo and not self._flying[ticket].is_suspect(ticket))

    def _park_and_wake(self) -> None:
        now = time.monotonic()
        excess = 1 - self._limits.slots / max(1, self._awake())
        elapsed, self._last_tick = now - self._last_tick, now
        for ticket, group in self._flying.items():
            if ticket.parked_since is None and excess > 0:
                ticket.lost.append((now, elapsed * excess))
            if not ticket.watch.activity.idle or not group.may_park or self._is_exclusive(ticket.job):
                ticket.parked_since = None
            elif ticket.parked_since is None:
                ticket.parked_since, ticket.was_parked = now, True

    def _fits_in_time(self, ticket: Ticket, group: Group) -> bool:
        return time.monotonic() + group.expected_seconds(ticket.cell) < self._limits.until

    def _is_out_of_time(self, groups: list[Group]) -> bool:
        tickets = [(group.peek(self._environments), group) for group in groups]
        return not self._to_build and all(ticket and not self._fits_in_time(ticket, group) for ticket, group in tickets)

    def _has_room(self) -> bool:
        sizes = [ticket.watch.activity.memory for ticket in self._flying]
        return not self._flying or (
            self._slots_taken() + 0.5 < self._limits.slots
            and len(sizes) < MOST_IN_FLIGHT
            and sum(sizes) + max(sizes) * self._limits.slots <= self._limits.memory
            and not any(map(self._holds_machine, self._flying))
        )

    def _start_trials(self, groups: list[Group]) -> None:
        """Trials that can share the machine go first, so it is drained once, not for each timed trial."""
        if len(groups) > 1 and self._has_room():  # a round that may not be needed waits while there is other work
            groups = sorted(groups, key=Group.may_have_enough)
        for needs_machine in (False, True):
            for group in groups:
                while self._has_room() and (ticket := group.peek(self._environments)):
                    if ticket.solo and any(map(group.is_suspect, group.flying)):
                        ticket.solo = False  # the rest of a timed round whose first trial got stuck
                    exclusive = self._is_exclusive(ticket.job)
                    if ((ticket.solo and not exclusive) != needs_machine) or not self._fits_in_time(ticket, group):
                        break
                    if (ticket.solo or exclusive) and (self._flying or self._building):
                        break
                    self._launch(ticket, group)

    def _launch(self, ticket: Ticket, group: Group) -> None:
        group.launch()
        ticket.launched = time.monotonic()
        ticket.watch.on_change = self._workers.nudge
        # A trial can reach its deadline before the warm-up beside it has been stored.
        warm_ups = [other.watch for other in group.flying if (other.cell, other.number) == (ticket.cell, 0)]
        ticket.watch.audit = lambda: warm_ups[0].forks if warm_ups else self._writer.run.audits.get(ticket.cell, [])
        self._flying[ticket] = group
        if len(self._flying) > 1 or self._building:
            for other in self._flying:
                other.overlapped = True
        environment = self._environments[ticket.cell]
        work = partial(run_trial, self._setting, ticket.job, environment, ticket.number, ticket.watch)
        self._workers.start(work, partial(self._landed, ticket))

    def _landed(self, ticket: Ticket, result: object) -> None:
        group = self._flying.pop(ticket)
        if isinstance(result, Result) and result.missed and group.was_starved(ticket, result.trial, result.missed):
            # Parked trials woke together and starved it. That is our doing, so it runs again, and without parking.
            group.may_park = False
            result = Void("parked trials woke together and crowded the machine")
        group.land(ticket, self._store(ticket, result) if isinstance(result, Result) else None)
        if isinstance(result, Result) and result.unhealthy:
            self._stop_gpu_trials(f"GPU {result.unhealthy[0]} made no context after a trial of {ticket.job.cell.label}")
        elif isinstance(result, DeviceUnhealthy):
            self._stop_gpu_trials(str(result))
        elif isinstance(result, Skipped):
            self._mark(ticket.job, "skipped", str(result))
        elif isinstance(result, Void) and (ticket.watch.abandon.is_set() or ticket.attempts + 1 < _ATTEMPTS):
            group.retry(ticket)
            if not ticket.watch.abandon.is_set():
                self._listener.note(f"A trial is not counted, and runs again: {result}.")
        elif isinstance(result, Void | Unavailable):
            self._mark(ticket.job, "unavailable", str(result))
        elif isinstance(result, Exception):
            raise result

    def _store(self, ticket: Ticket, result: Result) -> Trial:
        trial = result.trial
        trial.round, trial.load = ticket.round, round(os.getloadavg()[0], 2)
        trial.alone = trial.alone and not ticket.overlapped
        trial.parked = ticket.was_parked and ticket.overlapped
        if result.account:
            self._writer.add_account(result.account)
        if result.forks:
            self._writer.add_audit(trial.cell, result.forks)
        self._writer.add_trial(trial)
        self._outcomes[trial.outcome] += bool(trial.number)
        self._spent[trial.cell] += round(1000 * (trial.seconds if trial.alone else trial.cpu / self._limits.slots))
        return trial

    def _report(self, groups: list[Group]) -> None:
        if (now := time.monotonic()) - self._last_progress < _PROGRESS_EVERY:
            return
        self._last_progress, run = now, self._writer.run
        each = {cell: spent / 1000 / len(run.trials[cell]) for cell, spent in self._spent.items()}
        left = None
        if each:
            typical = sum(each.values()) / len(each)
            work = sum(n * each.get(cell, typical) for group in groups for cell, n in group.trials_left().items())
            waits = [t.launched + t.job.cell.timeout - now for t, group in self._flying.items() if group.is_suspect(t)]
            left = min(max([work, *waits]), self._limits.until - now)
        doing = ", ".join(dict.fromkeys(ticket.job.cell.scenario for ticket in self._flying))
        if self._building:
            doing += f"{', ' if doing else ''}building {len(self._to_build) + 1} more environment(s)"
        counts, awake = self._outcomes, self._awake()
        failures = counts["error"] + counts["crash"]
        self._listener.progress(
            Progress(doing, counts["ok"], counts["hang"], failures, awake, len(self._flying) - awake, left)
        )

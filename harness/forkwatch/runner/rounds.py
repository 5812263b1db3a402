"""Which trials a set of connected cells still needs, and in what order."""

import math
import random
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mode

from forkwatch.findings import rules
from forkwatch.model.planning import Job, Plan
from forkwatch.model.records import Pair, Trial
from forkwatch.model.run import Run
from forkwatch.stats.latency import MOST_SAMPLES
from forkwatch.trial.execute import Watch

LONE_TRIALS = 20
_FEWEST_TRIALS = 3  # enough to see that a fact is not stable
_LEAST_SHARE = 0.6  # of a core, while awake. With less, the crowding costs Ray's trials more CPU than it finds.
_SLACK = 5  # how many times a healthy trial must fit into its deadline


@dataclass(eq=False)
class Ticket:
    """A trial that is wanted, or under way."""

    job: Job
    number: int
    round: int
    solo: bool = False
    attempts: int = 0
    watch: Watch = field(default_factory=Watch)
    launched: float = 0.0
    parked_since: float | None = None
    was_parked: bool = False
    overlapped: bool = False
    # When, and how many seconds, it lost because woken trials overfilled the CPU slots.
    lost: list[tuple[float, float]] = field(default_factory=list)

    @property
    def cell(self) -> str:
        return self.job.cell.id


class Group:
    """Hands out trials in rounds: one for each cell that still needs any, shuffled, so arms share the load."""

    def __init__(self, plan: Plan, run: Run, shuffle: random.Random) -> None:
        self.jobs = {job.cell.id: job for job in plan.jobs}
        self.pairs, self._run, self._shuffle = plan.pairs, run, shuffle
        self.flying: list[Ticket] = []
        self.may_park = True
        self._queue: deque[Ticket] = deque()
        self._issued: Counter[str] = Counter()
        self._issued_solo: Counter[str] = Counter()
        self._longest_ok: dict[str, float] = {}
        self._longest_step: dict[tuple[str, str], float] = {}
        self._appetite: dict[str, float] = {}
        self._troubled: set[str] = set()
        self._round = self._landings = 0
        self._idle_at: object = None
        for job in plan.jobs:
            self._take_over(job, run.trials.get(job.cell.id, {}))

    def _take_over(self, job: Job, stored: dict[int, Trial]) -> None:
        """Carries on from stored trials, first filling the gaps that an interruption left."""
        round = 0
        self._issued[job.cell.id] = max(stored, default=0)
        for number in range(self._issued[job.cell.id] + 1):
            if number in stored:
                round = stored[number].round
                self._learn(stored[number])
            else:
                self._queue.append(Ticket(job, number, round := round + bool(number)))
        self._round = max(self._round, round)

    def _learn(self, trial: Trial) -> None:
        if trial.outcome == "ok":
            for name, seconds in trial.steps.items():
                self._longest_step[trial.cell, name] = max(self._longest_step.get((trial.cell, name), 0.0), seconds)
            self._appetite[trial.cell] = min(1.0, max(self._appetite.get(trial.cell, 0.0), trial.cpu / trial.seconds))
            self._longest_ok[trial.cell] = max(self._longest_ok.get(trial.cell, 0.0), trial.seconds)
        elif trial.outcome == "hang":
            self._troubled.add(trial.cell)

    def _is_live(self, cell: str) -> bool:
        return self._run.cells[cell].status == "measured"

    def expected_seconds(self, cell: str) -> float:
        return self._longest_ok.get(cell, 0.0)

    def is_suspect(self, ticket: Ticket) -> bool:
        """Idle for longer than a healthy trial would explain, so no timed trial should wait for it."""
        unknown = 10.0 if ticket.job.trials else max([2.0, *(2 * seconds for seconds in self._longest_ok.values())])
        patience = 0.3 + 2 * self._longest_ok[ticket.cell] if ticket.cell in self._longest_ok else unknown
        return ticket.parked_since is not None and time.monotonic() - ticket.parked_since > patience

    def was_starved(self, ticket: Ticket, hang: Trial, allowed: float) -> bool:
        """Whether crowding alone could have made a healthy trial miss a deadline of `allowed` seconds."""
        due = ticket.launched + hang.seconds
        lost = sum(seconds for at, seconds in ticket.lost if due - allowed <= at <= due)
        # With no healthy trial to go by: a step's deadline is set generously, while a whole trial's may be tight.
        if hang.step is None:
            healthy = self._longest_ok.get(ticket.cell, 0.75 * allowed)
        else:
            healthy = self._longest_step.get((ticket.cell, hang.step), 0.25 * allowed)
        return lost > 0.05 * allowed and 1.2 * healthy + lost >= allowed

    def slots_taken(self, ticket: Ticket) -> float:
        """A trial that idles as its healthy twins do will wake as they did, so their share of a core stays booked.

        Where its deadline leaves room for some crowding, it books less, so that others can fill its pauses.
        """
        appetite = self._appetite.get(ticket.cell, 0.5)
        may_crowd = self.may_park and self._longest_ok.get(ticket.cell, math.inf) * _SLACK < ticket.job.cell.timeout
        if ticket.parked_since is None:
            return max(_LEAST_SHARE, appetite) if may_crowd else 1.0
        return 0.0 if self.is_suspect(ticket) else appetite / 2 if may_crowd else appetite

    def peek(self, ready: Iterable[str]) -> Ticket | None:
        """The next trial, if one can start now. `ready` holds the cells whose environments are built."""
        while self._queue and not self._is_live(self._queue[0].cell):
            self._queue.popleft()
        if not self._queue:
            state = (self._landings, [(t.parked_since is None, self.is_suspect(t)) for t in self.flying])
            if state != self._idle_at:
                self._queue.extend(self._next_round())
                self._idle_at = None if self._queue else state
        return self._queue[0] if self._queue and self._queue[0].cell in ready else None

    def launch(self) -> None:
        self.flying.append(self._queue.popleft())

    def land(self, ticket: Ticket, trial: Trial | None) -> None:
        self.flying.remove(ticket)
        self._landings += 1
        if trial:
            self._learn(trial)

    def retry(self, ticket: Ticket) -> None:
        self._queue.appendleft(Ticket(ticket.job, ticket.number, ticket.round, ticket.solo, ticket.attempts + 1))

    def is_finished(self) -> bool:
        return not self.flying and self.peek(self.jobs) is None

    def _next_round(self) -> list[Ticket]:
        pairs = [pair for pair in self.pairs if all(map(self._is_live, pair.cells))]
        compared = {cell for pair in pairs for cell in pair.cells}
        live = [cell for cell in self.jobs if self._is_live(cell) and self._issued[cell] < self._cap(cell, compared)]
        may_time = any(map(rules.judges_times, pairs)) or any(job.timed for job in self.jobs.values())
        awaited = [t for t in self.flying if t.number == 0 or t.solo]
        if not live or any(not self.is_suspect(t) if may_time else t.parked_since is None for t in awaited):
            return []
        timed = set() if any(map(self.is_suspect, self.flying)) else self._cells_to_time(pairs, live, compared)
        wanted = {cell for cell in live if self._wants_trials_regardless(cell, compared)} | timed
        for pair in pairs:
            if not wanted >= set(pair.cells) and not self.jobs[pair.cells[0]].trials and self._rates_are_open(pair):
                wanted.update(pair.cells)
        cells = [cell for cell in live if cell in wanted]
        self._shuffle.shuffle(cells)
        self._round += bool(cells)
        self._issued.update(cells)
        self._issued_solo.update(timed)
        return [
            Ticket(job, self._issued[cell], self._issued[cell] if job.trials else self._round, solo=bool(timed))
            for cell, job in ((cell, self.jobs[cell]) for cell in cells)
        ]

    def _cap(self, cell: str, compared: set[str]) -> float:
        job = self.jobs[cell]
        return job.trials or (math.inf if cell in compared else min(LONE_TRIALS, job.max_trials))

    def _wants_trials_regardless(self, cell: str, compared: set[str]) -> bool:
        job = self.jobs[cell]
        return bool(job.trials) or cell not in compared or self._issued[cell] < min(_FEWEST_TRIALS, job.max_trials)

    def _cells_to_time(self, pairs: Sequence[Pair], live: list[str], compared: set[str]) -> set[str]:
        """A cell that hangs is not timed: alone, each hang would hold the machine for a whole deadline."""
        fit = {cell for cell in live if cell not in self._troubled and self._issued_solo[cell] < 2 * MOST_SAMPLES}
        timed = {cell for cell in fit if self.jobs[cell].timed and (self.jobs[cell].trials or cell not in compared)}
        for pair in pairs:
            if rules.judges_times(pair) and fit >= set(pair.cells) and not timed >= set(pair.cells):
                first, second = (self._run.counted(cell) for cell in pair.cells)
                if rules.times_are_open(pair, first, second) or not (first or second or self._issued[pair.cells[0]]):
                    timed.update(pair.cells)
        return timed

    def may_have_enough(self) -> bool:
        """Whether the trials in flight would decide every rate, should they go as most of their cell's have."""
        if self._queue or not self.flying or not self.pairs or self.flying[0].job.trials:
            return False
        return not any(self._rates_are_open(pair, as_usual=True) for pair in self.pairs)

    def _rates_are_open(self, pair: Pair, *, as_usual: bool = False) -> bool:
        cap = rules.CONTROL_PAIRS if pair.is_control() else self.jobs[pair.cells[0]].max_trials
        first, second = (self._hoped_for(cell, as_usual) for cell in pair.cells)
        rounds = [
            {trial.round for trial in arm} | {ticket.round for ticket in self._flying_in(cell)}
            for arm, cell in zip((first, second), pair.cells, strict=True)
        ]
        return len(rounds[0] & rounds[1]) < cap and rules.rates_are_open(pair, first, second)

    def _flying_in(self, cell: str) -> list[Ticket]:
        return [ticket for ticket in self.flying if ticket.cell == cell and ticket.number]

    def _hoped_for(self, cell: str, as_usual: bool) -> list[Trial]:
        """The finished trials, and a guess that the parked ones hang. If it proves wrong, more are launched then."""
        signature = self.pairs[0].signature
        finished = [trial for trial in self._run.trials.get(cell, {}).values() if trial.number]
        guess = mode(trial.outcome for trial in finished) if as_usual and finished else "hang"
        guesses = [
            Trial(cell=cell, number=t.number, round=t.round, outcome=guess, seconds=0, signature=signature)
            for t in self._flying_in(cell)
            if (as_usual and finished) or t.parked_since is not None
        ]
        return sorted([*finished, *guesses], key=lambda trial: trial.number)

    def trials_left(self) -> dict[str, int]:
        """A rough count, for the progress line."""
        typical = round(3.1 / min(pair.margin for pair in self.pairs)) + 2 if self.pairs else LONE_TRIALS
        return {
            cell: max(1, (job.trials or min(typical, job.max_trials)) + 1 - len(self._run.trials.get(cell, ())))
            for cell, job in self.jobs.items()
            if self._is_live(cell)
        }

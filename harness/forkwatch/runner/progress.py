"""Counts finished trials and estimates the time left, for the progress line."""

import time
from collections import Counter
from collections.abc import Mapping

from forkwatch.model.records import Trial
from forkwatch.model.words import plural
from forkwatch.runner.limits import Limits
from forkwatch.runner.listener import Progress
from forkwatch.runner.slots import Slots

_EVERY = 0.25


class ProgressMeter:
    def __init__(self, limits: Limits, slots: Slots) -> None:
        self._limits, self._slots = limits, slots
        self._outcomes: Counter[str] = Counter()
        self._costs: dict[str, tuple[float, int]] = {}  # by cell: seconds of the whole machine, and trials
        self._last_reading = 0.0

    def add(self, trial: Trial) -> None:
        if trial.number:
            self._outcomes[trial.outcome] += 1
        seconds, trials = self._costs.get(trial.cell, (0.0, 0))
        seconds += trial.seconds if trial.alone else trial.cpu / self._limits.slots
        self._costs[trial.cell] = (seconds, trials + 1)

    def is_due(self) -> bool:
        return time.monotonic() - self._last_reading >= _EVERY

    def read(self, trials_left: Mapping[str, int], builds_waiting: int) -> Progress:
        self._last_reading, slots = time.monotonic(), self._slots
        doing = list(dict.fromkeys(ticket.job.cell.scenario for ticket in slots.tickets))
        if slots.building:
            doing.append(f"{plural(builds_waiting + 1, 'environment')} to build")
        return Progress(
            ", ".join(doing),
            ok=self._outcomes["ok"],
            hangs=self._outcomes["hang"],
            failures=self._outcomes["error"] + self._outcomes["crash"],
            running=slots.awake(),
            parked=len(slots.tickets) - slots.awake(),
            seconds_left=self._seconds_left(trials_left) if self._costs else None,
        )

    def _seconds_left(self, trials_left: Mapping[str, int]) -> float:
        now, each = time.monotonic(), {cell: seconds / trials for cell, (seconds, trials) in self._costs.items()}
        typical = sum(each.values()) / len(each)
        work = sum(count * each.get(cell, typical) for cell, count in trials_left.items())
        waits = [t.launched + t.job.cell.timeout - now for t in self._slots.tickets if self._slots.is_stuck(t)]
        return min(max([work, *waits]), self._limits.until - now)

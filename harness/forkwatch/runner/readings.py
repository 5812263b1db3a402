"""What a search follows, and how it reads each trial."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import msgspec

from forkwatch.findings.cells import fails, step_names, times_of
from forkwatch.model.metrics import FAILURE_RATE, HANG_RATE, RATE_OUTCOMES, selects
from forkwatch.model.records import Trial
from forkwatch.stats.bisection import Belief, fact_levels, rate_levels, time_levels
from forkwatch.stats.latency import slower_limit


@dataclass
class Target:
    metric: str | None = None  # None until the two ends have been seen
    signature: str | None = None

    @property
    def kind(self) -> str:
        return (self.metric or HANG_RATE).partition(":")[0]

    @property
    def name(self) -> str:
        return (self.metric or "").partition(":")[2]

    def choose_metric(self, first: Sequence[Trial], last: Sequence[Trial], allowed: tuple[str, ...]) -> None:
        """A hang if either end has one; else a failure or a time in which they plainly differ; else a hang."""
        self.metric = HANG_RATE
        if any(fails(trial, HANG_RATE) for trial in (*first, *last)):
            return
        if any(fails(t, FAILURE_RATE) for t in first) != any(fails(t, FAILURE_RATE) for t in last):
            self.metric = FAILURE_RATE
            return
        for step in (step for step in step_names(first) if selects(allowed, f"step:{step}")):
            if all(arms := [times_of(arm, step, alone=True) for arm in (first, last)]):
                quick, slow = sorted(map(median, arms))
                if slow > slower_limit(slower_limit(quick)):
                    self.metric = f"step:{step}"
                    return

    def choose_signature(self, *groups: Sequence[Trial]) -> None:
        """The commonest signature in the first group that has any. Once chosen, it stays."""
        for trials in groups if self.metric in RATE_OUTCOMES else ():
            seen = Counter(trial.signature for trial in trials if fails(trial, str(self.metric)))
            self.signature = self.signature or next((signature for signature, _ in seen.most_common(1)), None)

    def usable(self, trials: Sequence[Trial]) -> list[Trial]:
        """A trial that went wrong in another way says nothing about the way that is followed."""
        if self.kind == "step":
            return [trial for trial in trials if times_of([trial], self.name, alone=True)]
        if self.kind == "fact":
            return [t for t in trials if self.name in t.facts and (t.outcome == "ok" or self.name != "forks")]
        return [trial for trial in trials if trial.outcome == "ok" or fails(trial, self.kind, self.signature)]

    def belief(self, trials: Sequence[Sequence[Trial]]) -> Belief:
        usable = [self.usable(each) for each in trials]
        if self.kind == "step" and any(usable):
            return Belief(*time_levels([times_of(each, self.name, alone=True) for each in usable]))
        if self.kind == "fact" and any(usable):
            values: dict[bytes, int] = {}
            texts = [[msgspec.json.encode(trial.facts[self.name], order="sorted") for trial in each] for each in usable]
            symbols = [[values.setdefault(text, len(values)) % 12 for text in each] for each in texts]
            return Belief(fact_levels(min(12, len(values))), symbols)
        return Belief(rate_levels(), [[int(trial.outcome != "ok") for trial in each] for each in usable])

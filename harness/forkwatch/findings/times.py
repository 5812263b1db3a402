"""Judges one step's time between two cells, and chooses which method of timing to believe.

Trials *in turn* run one after the other, with the machine to themselves. Trials *side by side* start together on one
core, so both meet the same changes in its speed, and their ratio is far less noisy. But one core may make them another
program, so the trials in turn come first, and must vouch for the others.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median, stdev
from typing import NamedTuple

from forkwatch.findings import rules
from forkwatch.findings.cells import time_of
from forkwatch.model.metrics import Metric
from forkwatch.model.records import Method, Pair, Trial
from forkwatch.model.run import Run
from forkwatch.model.summary import Ratio
from forkwatch.stats.latency import PairedTimes, estimate, fewest_pairs, judge_times, limits, log_ratios
from forkwatch.stats.sequential import SAME_ALPHA, Verdict

Rounds = list[tuple[Trial, Trial]]

_HARMLESS_PARALLEL = 0.1  # of a time. One core then changes a ratio by at most a tenth of itself
_STANDARD_ERRORS = 2.5


class TimeVerdict(NamedTuple):
    verdict: Verdict
    method: Method
    times: list[PairedTimes]
    alpha: float
    why_in_turn: str | None = None  # where trials side by side would not measure the same program
    wants: Method | None = None  # the trials that would help to decide it
    is_refuted: bool = False  # it looked changed, and fresh trials say otherwise


def paired_times(rounds: Iterable[tuple[Trial, Trial]], step: str) -> list[PairedTimes]:
    times = ((time_of(first, step), time_of(second, step)) for first, second in rounds)
    return [(before, after) for before, after in times if before is not None and after is not None]


def ratio_of(times: Sequence[PairedTimes]) -> Ratio:
    value, low, high = (float(f"{each:.5g}") for each in estimate(times))
    return Ratio(value, low, high) if low and math.isfinite(high) else Ratio(value, None, None)


def timed_rounds(run: Run, pair: Pair, *, repeat: bool = False) -> Rounds:
    return [each.trials for each in run.timed_pairs if (each.cells, each.repeat) == (pair.cells, repeat)]


def _rounds_in_turn(run: Run, pair: Pair, step: str) -> Rounds:
    first, second = (
        {trial.round: trial for trial in run.counted(cell) if trial.alone and time_of(trial, step) is not None}
        for cell in pair.cells
    )
    return [(trial, second[round]) for round, trial in first.items() if round in second]


def _parallel_shares(rounds: Rounds, step: str) -> list[float]:
    """Returns the work that each arm did in parallel, as a share of its time. On one core it would take time too."""
    arms = zip(*rounds, strict=True)
    return [median(trial.spent[step].parallel / (time_of(trial, step) or 1) for trial in arm) for arm in arms]


def _objection(in_turn: Rounds, pinned: Rounds, step: str, threshold: float) -> str | None:
    """Returns why trials on one core do not stand for these trials in turn, if there is a sign of that."""
    if not all(step in trial.spent for trials in (*in_turn, *pinned) for trial in trials if time_of(trial, step)):
        return "the time spent queueing for a CPU was not recorded"
    if failed := [trial for trials in pinned for trial in trials if trial.outcome != "ok"]:
        return f"a trial {'hung' if failed[0].outcome == 'hang' else 'failed'} when both shared one core"
    free, shared = paired_times(in_turn, step), paired_times(pinned, step)
    if len(shared) < len(pinned):
        return "the step did not run on one core"
    tolerance = math.log(limits(median(before for before, _ in free), threshold)[1])
    shares, ratios = _parallel_shares(in_turn, step), log_ratios(free)
    if abs(shares[0] - shares[1]) > max(tolerance / 2, abs(median(ratios)) / 4):
        return "one arm does more of its work in parallel"
    if not shared:
        return None
    for arm, share in enumerate(shares):
        # Idle threads that spin, as OpenBLAS's do at import, look like parallel work. But nothing waits for them.
        slowed = median(times[arm] for times in shared) / (median(times[arm] for times in free) or 1) - 1
        if share > _HARMLESS_PARALLEL and slowed > share / 3:
            return "it works on several cores at once"
    gap = abs(fmean(ratios) - median(log_ratios(shared)))
    if gap > max(tolerance, abs(fmean(ratios)) / 4, _STANDARD_ERRORS * stdev(ratios) / math.sqrt(len(ratios))):
        return "the ratio was another one when both shared one core"
    return None


def judge_step(run: Run, pair: Pair, step: str) -> TimeVerdict:
    judged = _judge(run, pair, step)
    repeats = paired_times(timed_rounds(run, pair, repeat=True), step)
    if judged.verdict == "changed" and repeats:
        again = judge_times(repeats, SAME_ALPHA, pair.slower_than)
        is_reversed = (estimate(repeats).value > 1) != (estimate(judged.times).value > 1)
        if again == "same" or (again == "changed" and is_reversed):
            return judged._replace(verdict="undecided", is_refuted=True)
    return judged


def _judge(run: Run, pair: Pair, step: str) -> TimeVerdict:
    steps = rules.judged_steps(pair, *map(run.counted, pair.cells))
    alpha = rules.alpha_for(pair, Metric("step", step), len(steps))
    in_turn, pinned = _rounds_in_turn(run, pair, step), timed_rounds(run, pair)
    free, shared, each = paired_times(in_turn, step), paired_times(pinned, step), alpha / 2  # for each method
    verdict = judge_times(free, each, pair.slower_than)
    result = TimeVerdict(verdict, "in turn", free, alpha, wants="in turn" if verdict == "undecided" else None)
    if len(free) < fewest_pairs(each):
        return result
    if why := _objection(in_turn, pinned, step, pair.slower_than):
        return result._replace(why_in_turn=why)
    if (precise := judge_times(shared, each, pair.slower_than)) != "undecided":
        return TimeVerdict(precise, "side by side", shared, alpha)
    if verdict != "undecided":
        return result
    if len(shared) > len(free):
        result = result._replace(method="side by side", times=shared)
    return result._replace(wants="side by side")


def methods_wanted(run: Run, pair: Pair) -> set[Method]:
    """Returns the kinds of trial that the pair's undecided times need."""
    steps = rules.judged_steps(pair, *map(run.counted, pair.cells))
    return {wanted for step in steps if (wanted := judge_step(run, pair, step).wants)}

"""The decisions about one pair of cells. The scheduler asks them whether to go on, and the summary what came out."""

from collections.abc import Sequence

from forkwatch.findings.cells import fails, step_names, times_of
from forkwatch.model.metrics import FAILURE_RATE, HANG_RATE, RATE_OUTCOMES, selects
from forkwatch.model.records import Pair, Trial
from forkwatch.stats.latency import MOST_SAMPLES, judge_times
from forkwatch.stats.sequential import Outcomes, Verdict, judge_rates

CONTROL_ALPHA = 0.05
CONTROL_PAIRS = 100
_WEIGHTS = {HANG_RATE: 0.6, FAILURE_RATE: 0.2, "step": 0.2}

Trials = Sequence[Trial]


def rate_metrics(pair: Pair) -> list[str]:
    return [metric for metric in RATE_OUTCOMES if metric in pair.metrics]


def judges_times(pair: Pair) -> bool:
    return any(metric.startswith("step:") for metric in pair.metrics)


def judged_steps(pair: Pair, first: Trials, second: Trials) -> list[str]:
    shared = set(step_names(second))
    return [name for name in step_names(first) if name in shared and selects(pair.metrics, f"step:{name}")]


def alpha_for(pair: Pair, metric: str, steps: int = 1) -> float:
    """A pair's share of the run's false alarms is divided among its metrics. The control stands outside it."""
    if pair.is_control(metric):
        return CONTROL_ALPHA
    used = sum(_WEIGHTS[kind] for kind in {metric.partition(":")[0] for metric in pair.metrics} & _WEIGHTS.keys())
    return pair.alpha * _WEIGHTS[metric.partition(":")[0]] / used / steps


def margin_for(pair: Pair, metric: str) -> float | None:
    return None if pair.is_control(metric) else pair.margin


def paired_outcomes(pair: Pair, metric: str, first: Trials, second: Trials) -> list[Outcomes]:
    """Trials of one round ran side by side, under the same load."""
    others = {trial.round: trial for trial in second}
    return [
        (fails(trial, metric, pair.signature), fails(others[trial.round], metric, pair.signature))
        for trial in first
        if trial.round in others
    ]


def rate_verdict(pair: Pair, metric: str, first: Trials, second: Trials) -> Verdict:
    return judge_rates(paired_outcomes(pair, metric, first, second), alpha_for(pair, metric), margin_for(pair, metric))


def rates_are_open(pair: Pair, first: Trials, second: Trials) -> bool:
    """One changed rate settles a pair: nobody waits to hear that a release that hangs does not also crash."""
    verdicts = {metric: rate_verdict(pair, metric, first, second) for metric in rate_metrics(pair)}
    if any(pair.is_control(metric) for metric in verdicts):
        return any(pair.is_control(metric) and verdict != "changed" for metric, verdict in verdicts.items())
    return "changed" not in verdicts.values() and "undecided" in verdicts.values()


def step_verdict(pair: Pair, step: str, first: Trials, second: Trials, *, final: bool) -> Verdict:
    alpha = alpha_for(pair, f"step:{step}", len(judged_steps(pair, first, second)))
    return judge_times(times_of(first, step, alone=True), times_of(second, step, alone=True), alpha, final=final)


def times_are_open(pair: Pair, first: Trials, second: Trials) -> bool:
    return any(
        min(len(times_of(arm, step, alone=True)) for arm in (first, second)) < MOST_SAMPLES
        and step_verdict(pair, step, first, second, final=False) == "undecided"
        for step in judged_steps(pair, first, second)
    )

"""Decides whether a change between the ends of an axis is news, or only repeats the changes between its neighbours."""

import math
from collections.abc import Sequence

from forkwatch.findings.comparisons import compare_pair
from forkwatch.model.records import Cell, Pair
from forkwatch.model.run import Run
from forkwatch.model.summary import Comparison, Finding


def _line(cell: Cell, axis: str) -> object:
    """Returns what the cells along one axis have in common."""
    return cell.block, {name: value for name, value in cell.at.items() if name != axis}


def _steps(run: Run, ends: Pair) -> list[Pair]:
    """Returns the pairs of neighbours between these ends."""
    line = _line(run.cells[ends.cells[0]], ends.axis)
    return [
        pair
        for pair in run.pairs
        if pair.axis == ends.axis and not pair.drift and _line(run.cells[pair.cells[0]], pair.axis) == line
    ]


def changed_steps(run: Run, ends: Pair, metric: str) -> list[Comparison]:
    """Returns the comparisons of neighbours between these ends that found a change in the metric."""
    comparisons = (comparison for pair in _steps(run, ends) for comparison in compare_pair(run, pair))
    return [each for each in comparisons if each.metric == metric and each.verdict == "changed"]


def is_drift(run: Run, ends: Pair, comparison: Comparison) -> bool:
    """Returns whether the ends still differ, in the same direction, once the changed steps are allowed for."""
    if comparison.control or not (steps := changed_steps(run, ends, comparison.metric)):
        return True
    ratio = comparison.ratio
    if not (ratio and ratio.low and ratio.high):
        return False
    # The steps are estimates too, so the ends must lie beyond all that their intervals allow.
    known = [step.ratio for step in steps if step.ratio]
    rest = ratio.value / math.prod(each.value for each in known)
    if ratio.value > 1:
        return rest > 1 + ends.slower_than and ratio.low > math.prod(each.high or math.inf for each in known)
    return 1 / rest > 1 + ends.slower_than and ratio.high < math.prod(each.low or 0.0 for each in known)


def explain_ends(run: Run, ends: Pair, comparison: Comparison, finding: Finding) -> None:
    """Marks a finding between the ends as drift, or else names the steps that account for it."""
    finding.drift = is_drift(run, ends, comparison)
    if not finding.drift:
        changed = _named(run, ends.axis, changed_steps(run, ends, comparison.metric))
        finding.notes.append(f"Between these releases, it changed at {changed}.")
    elif unsettled := [pair for pair in _steps(run, ends) if not _is_decided(run, pair, comparison.metric)]:
        finding.notes.append(
            "This may be drift: no step between these releases was shown to account for it. "
            f"But it could lie in one that is not decided: {_named(run, ends.axis, unsettled)}."
        )
    else:
        finding.notes.append(
            "This is drift: it built up over the releases in between, and no single step accounts for it."
        )


def _is_decided(run: Run, pair: Pair, metric: str) -> bool:
    return any(each.metric == metric and each.verdict != "undecided" for each in compare_pair(run, pair))


def _named(run: Run, axis: str, steps: Sequence[Pair | Comparison]) -> str:
    return ", ".join(" → ".join(run.cells[cell].at[axis] for cell in step.cells) for step in steps)

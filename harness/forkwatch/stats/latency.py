"""Compares two sets of times with a group-sequential Mann-Whitney test.

A change needs a significant test, and medians that differ by at least both RATIO and FLOOR seconds.
"""

import math
from collections.abc import Sequence
from statistics import median

from forkwatch.stats.sequential import SAME_ALPHA, Verdict

RATIO = 1.2
FLOOR = 0.005
# The sample size at each interim look, with the share of alpha that the look spends.
LOOKS = {6: 0.25, 10: 0.25, 20: 0.25}
FEWEST_SAMPLES = 3
MOST_SAMPLES = max(LOOKS)
_FINAL_SHARE = 1 - sum(LOOKS.values())


def slower_limit(seconds: float) -> float:
    """Returns the least time that counts as slower than `seconds`."""
    return max(seconds * RATIO, seconds + FLOOR)


def _p_less(small: Sequence[float], large: Sequence[float]) -> float:
    """Returns the one-sided Mann-Whitney p-value for `small` being less than `large`."""
    from scipy.stats import mannwhitneyu

    exact = max(len(small), len(large)) <= 30 and len({*small, *large}) == len(small) + len(large)
    p = float(mannwhitneyu(small, large, alternative="less", method="exact" if exact else "asymptotic").pvalue)
    return 1.0 if math.isnan(p) else p


def _judge_once(before: Sequence[float], after: Sequence[float], alpha: float) -> Verdict:
    """Returns the verdict of one look. "same" needs two one-sided tests to show that neither side is slower."""
    quick, slow = sorted((before, after), key=median)
    if median(slow) >= slower_limit(median(quick)):
        return "changed" if 2 * _p_less(quick, slow) <= alpha else "undecided"
    close = all(
        _p_less(first, [slower_limit(seconds) for seconds in second]) <= SAME_ALPHA
        for first, second in ((before, after), (after, before))
    )
    return "same" if close else "undecided"


def judge_times(before: Sequence[float], after: Sequence[float], alpha: float, *, final: bool = True) -> Verdict:
    """Returns the verdict of the first interim look that decides.

    Once trials have ended (`final`), a last look spends the remaining alpha. Every look takes as many samples from
    each side: a side that went on alone may have met a faster or slower machine.
    """
    size = min(len(before), len(after))
    for look, share in LOOKS.items():
        if look <= size:
            verdict = _judge_once(before[:look], after[:look], alpha * share)
            if verdict != "undecided":
                return verdict
    if final and size >= FEWEST_SAMPLES:
        return _judge_once(before[:size], after[:size], alpha * _FINAL_SHARE)
    return "undecided"

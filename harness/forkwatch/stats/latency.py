"""Compares two sets of times: a rank test, a ratio and a floor must all agree."""

import math
from collections.abc import Sequence
from statistics import median

from forkwatch.stats.sequential import SAME_ALPHA, Verdict

RATIO = 1.2
FLOOR = 0.005
# The sample sizes at which the verdict is read, with the share of alpha that each reading spends.
LOOKS = {6: 0.25, 10: 0.25, 20: 0.25}
MOST_SAMPLES = max(LOOKS)
_FINAL_SHARE = 1 - sum(LOOKS.values())


def slower_limit(seconds: float) -> float:
    """The least time that counts as slower than this one."""
    return max(seconds * RATIO, seconds + FLOOR)


def _p_less(small: Sequence[float], large: Sequence[float]) -> float:
    from scipy.stats import mannwhitneyu

    exact = max(len(small), len(large)) <= 30 and len({*small, *large}) == len(small) + len(large)
    p = float(mannwhitneyu(small, large, alternative="less", method="exact" if exact else "asymptotic").pvalue)
    return 1.0 if math.isnan(p) else p


def _look(before: Sequence[float], after: Sequence[float], alpha: float) -> Verdict:
    quick, slow = sorted((before, after), key=median)
    if median(slow) >= slower_limit(median(quick)):
        return "changed" if 2 * _p_less(quick, slow) <= alpha else "undecided"
    close = all(_p_less(a, [slower_limit(t) for t in b]) <= SAME_ALPHA for a, b in ((before, after), (after, before)))
    return "same" if close else "undecided"


def judge_times(before: Sequence[float], after: Sequence[float], alpha: float, *, final: bool = True) -> Verdict:
    """The first look that decides. Once trials have ended (`final`), a last look takes in every sample."""
    size = min(len(before), len(after))
    for look, share in LOOKS.items():
        if look <= size and (verdict := _look(before[:look], after[:look], alpha * share)) != "undecided":
            return verdict
    return _look(before, after, alpha * _FINAL_SHARE) if final and size >= 3 else "undecided"


def quantile(ordered: Sequence[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    below = math.floor(position)
    return ordered[below] + (ordered[math.ceil(position)] - ordered[below]) * (position - below)

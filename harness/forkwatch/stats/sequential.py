"""Compares two rates from interleaved pairs of trials. The verdict may be read after every pair.

Both tests multiply up a bet whose expected value is at most 1 while the hypothesis under test is true. By Ville's
inequality it then ever reaches 1/alpha with probability at most alpha, whenever and why ever the trials stop.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

Verdict = Literal["changed", "same", "undecided"]
Outcomes = tuple[bool, bool]  # whether the first and the second arm failed

SAME_ALPHA = 0.05

# Most regressions start from a rate of nearly zero, so most of the stake goes there.
_FROM_ZERO = {0.1: 0.08, 0.25: 0.14, 0.45: 0.22, 0.7: 0.24, 0.97: 0.12}
_BETWEEN = ((0.05, 0.3), (0.1, 0.6), (0.25, 0.55), (0.3, 0.85), (0.6, 0.98))
_ALTERNATIVES = [(0.004, high, weight) for high, weight in _FROM_ZERO.items()]
_ALTERNATIVES += [(low, high, 0.04) for low, high in _BETWEEN]
_CELLS = ((False, False), (False, True), (True, False), (True, True))


def _chance(failed: bool, rate: float) -> float:
    return rate if failed else 1 - rate


def _payoffs(first: float, second: float) -> dict[Outcomes, float]:
    # Against the mean of the two rates, the likelihood ratio has expectation at most 1 for *every* common rate,
    # even one that drifts from pair to pair with the machine's load.
    mean = (first + second) / 2
    return {
        (a, b): math.log(_chance(a, first) * _chance(b, second) / (_chance(a, mean) * _chance(b, mean)))
        for a, b in _CELLS
    }


class _Bet:
    """A stake spread over several strategies, each a log payoff for every outcome of a pair."""

    def __init__(self, strategies: Iterable[tuple[float, dict[Outcomes, float]]], alpha: float) -> None:
        weights, self._payoffs = zip(*strategies, strict=True)
        self._wealth = [math.log(weight * alpha) for weight in weights]
        self.won = False

    def play(self, outcomes: Outcomes) -> None:
        if not self.won:
            self._wealth = [w + payoff[outcomes] for w, payoff in zip(self._wealth, self._payoffs, strict=True)]
            self.won = sum(map(math.exp, self._wealth)) >= 1


_DIFFERENT = [
    (weight / 2, _payoffs(*rates)) for low, high, weight in _ALTERNATIVES for rates in ((low, high), (high, low))
]


def _within(margin: float, sign: int) -> _Bet:
    """Wins by showing that sign × (second rate − first rate) is below the margin."""
    strategies = [
        (weight, {(a, b): math.log1p(stake * (margin - sign * (b - a)) / (1 - margin)) for a, b in _CELLS})
        for stake, weight in ((0.97, 0.75), (0.4, 0.25))
    ]
    return _Bet(strategies, SAME_ALPHA)


class RateTest:
    """With no margin the test never answers "same": that is how the control runs on to its cap."""

    def __init__(self, alpha: float, margin: float | None) -> None:
        self._different = _Bet(_DIFFERENT, alpha)
        self._alike = [_within(margin, sign) for sign in (1, -1)] if margin else []

    def add(self, outcomes: Outcomes) -> None:
        for bet in (self._different, *self._alike):
            bet.play(outcomes)

    @property
    def verdict(self) -> Verdict:
        if self._different.won:
            return "changed"
        return "same" if self._alike and all(bet.won for bet in self._alike) else "undecided"


def judge_rates(pairs: Iterable[Outcomes], alpha: float, margin: float | None) -> Verdict:
    test = RateTest(alpha, margin)
    for outcomes in pairs:
        test.add(outcomes)
    return test.verdict


def pairs_still_needed(pairs: Sequence[Outcomes], alpha: float, margin: float | None, most: int = 2000) -> int | None:
    """How many more pairs would decide the test, if they went like those so far. None if `most` would not."""
    test = RateTest(alpha, margin)
    pattern = pairs or [(False, False)]
    for played in range(len(pairs) + most):
        test.add(pattern[played % len(pattern)])
        if test.verdict != "undecided":
            return max(0, played + 1 - len(pairs))
    return None

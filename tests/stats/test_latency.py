import random

import pytest
from support.simulations import share

from forkwatch.stats.latency import judge_times


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [(0.1, 0.1, (0, 0.02)), (0.1, 0.15, (0.97, 1)), (0.001, 0.004, (0, 0)), (0.1, 0.105, (0, 0.05))],
)
def test_latency_needs_a_rank_test_a_ratio_and_a_floor(before, after, changed):
    noise = random.Random(3).lognormvariate
    runs = ([[median * noise(0, 0.1) for _ in range(20)] for median in (before, after)] for _ in range(100))
    assert changed[0] <= share("changed", (judge_times(*arms, 0.05) for arms in runs)) <= changed[1]


def test_times_whose_medians_agree_are_not_the_same_while_they_scatter_widely():
    scattered = [0.1, 0.3, 0.9, 1.1, 3.0, 9.0]
    assert judge_times(scattered, scattered, 0.05) == "undecided"

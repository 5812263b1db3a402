import pytest
from scipy.stats import binomtest

from forkwatch.stats.intervals import exact_interval


@pytest.mark.parametrize(("count", "trials"), [(0, 12), (13, 20), (8, 13), (5, 5)])
def test_intervals_are_exact(count, trials):
    assert exact_interval(count, trials) == pytest.approx(tuple(binomtest(count, trials).proportion_ci()))

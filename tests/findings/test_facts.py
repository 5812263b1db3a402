import pytest

from forkwatch.findings.facts import fact_verdict
from forkwatch.model.summary import Fact


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (Fact((0,)), Fact((1,), partial=True), "changed"),
        (Fact((2,)), Fact((1,), partial=True), "undecided"),
        (Fact((True,)), Fact((False,)), "changed"),
        (Fact((1, 2)), Fact((3, 4)), "undecided"),
        (Fact(("a",)), Fact(("a",)), "same"),
    ],
)
def test_facts_are_compared_exactly_and_a_cut_short_count_is_a_lower_bound(first, second, verdict):
    assert fact_verdict(first, second) == fact_verdict(second, first) == verdict

import pytest
from support.release_series import sleeping

from forkwatch.model.summary import Arm, Comparison, Ratio
from forkwatch.search.boundaries import Candidate
from forkwatch.search.halving import halve


def found(times):
    def compare(before, after):
        if None in (ends := (times[int(before.label)], times[int(after.label)])):
            return None
        verdict, ratio = "changed" if ends[1] > 1.05 * ends[0] else "same", Ratio(ends[1] / ends[0], None, None)
        return Comparison(cells=("", ""), axis="", metric="", verdict=verdict, arms=(Arm(), Arm()), ratio=ratio)

    boundary = halve([Candidate(str(number), None) for number in range(len(times))], compare, 0.95)
    return boundary and (boundary.before.label, boundary.after.label, boundary.between, boundary.is_spread)


@pytest.mark.parametrize("first_slow", range(1, 9))
def test_a_step_is_found_wherever_it_lies(first_slow):
    assert found([1 + 0.1 * (n >= first_slow) for n in range(9)]) == (str(first_slow - 1), str(first_slow), [], False)


def test_no_single_release_is_blamed_without_reason():
    assert found([1, 1, 1]) is None
    assert found([1, None, 1.1]) == ("0", "2", ["1"], False)
    assert found([1, 1.04, 1.08]) == ("0", "2", ["1"], True)


def test_bisect_finds_a_slowdown_of_a_tenth(forkwatch, uses_demo, releases):
    releases({f"1.{n}": sleeping(0.11 if n > 1 else 0.1) for n in range(4)})
    (finding,) = forkwatch.json("bisect", *uses_demo, "demo", "1.0", "1.3", "--metric=step:work", status=0)["findings"]
    assert (finding["before"], finding["after"]) == ("1.1", "1.2")
    assert finding["ratio"]["value"] == pytest.approx(1.1, abs=0.04)

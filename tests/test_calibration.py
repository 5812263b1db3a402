"""The quick end of the simulations in bench/calibration.py."""

import random
from pathlib import Path
from statistics import median

import pytest

from bench.calibration import compare_rates, run_raises_false_alarm
from bench.simulated import search
from forkwatch.findings.comparisons import compare_pair
from forkwatch.model.records import Trial
from forkwatch.model.run import Run
from forkwatch.plan.blocks import read_block
from forkwatch.plan.cells import make_plan
from forkwatch.stats.bisection import Belief, fact_levels, rate_levels, time_levels


def test_whole_runs_raise_a_false_alarm_at_most_5_percent_of_the_time():
    chance = random.Random(1)
    assert sum(run_raises_false_alarm(chance, 2) for _ in range(400)) <= 0.05 * 400


@pytest.mark.parametrize("metrics", ["hang_rate", "step:*", "fact:*", "hang_rate,failure_rate,step:*,fact:*"])
def test_the_alphas_of_a_runs_comparisons_add_up_to_5_percent(metrics):
    plan = make_plan([read_block("b", {"command": "true", "vary-env": "A=1,2,3,4", "metric": metrics}, Path())])
    run = Run(header=None, cells={job.cell.id: job.cell for job in plan.jobs})
    for cell in run.cells:
        run.add(Trial(cell=cell, number=1, round=1, outcome="ok", seconds=1, steps={"a": 1}, facts={"x": 1, "y": 2}))
    assert sum(each.alpha for pair in plan.pairs for each in compare_pair(run, pair)) == pytest.approx(0.05)


def test_a_frequent_hang_is_found_in_a_dozen_pairs():
    chance = random.Random(2)
    verdicts, pairs = zip(*(compare_rates(chance, (0, 0.6)) for _ in range(100)), strict=True)
    assert set(verdicts) == {"changed"}
    assert median(pairs) <= 12


def test_searches_find_one_boundary_and_both_ends_of_a_bad_stretch():
    chance = random.Random(3)
    assert sum(search(chance, [0.5 * (n > gap) for n in range(32)])[0] == [gap] for gap in range(0, 31, 2)) >= 15
    assert sum(search(chance, [0, *[0.6] * 8, 0])[0] == [0, 8] for _ in range(12)) >= 11


def test_what_could_be_missed_is_the_longest_thinly_tried_stretch():
    assert Belief(rate_levels(), [[0] * 9, [], [0] * 4, [], [0] * 5, [0] * 9]).missable() == (1, 3)
    assert Belief(fact_levels(1), [[0], [], [0], [], [], [0]]).missable() == (3, 2)


def test_times_and_facts_have_boundaries_too():
    assert Belief(*time_levels([[1.0, 1.03, 0.98]] * 2 + [[2.0, 2.1, 1.9]] * 2)).found() == [1]
    assert Belief(*time_levels([[0.001] * 3, [0.003] * 3])).found() == []
    assert Belief(fact_levels(2), [[0, 0], [1, 1], [1], [1, 1], [0, 0]]).found() == [0, 3]

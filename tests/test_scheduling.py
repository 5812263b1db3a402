"""How much of a CPU slot a trial books, and which group gets the next one."""

import random
from pathlib import Path

import pytest

from forkwatch.model.records import Trial
from forkwatch.model.run import Run
from forkwatch.plan.blocks import read_block
from forkwatch.plan.cells import make_plan
from forkwatch.runner.rounds import Group, Ticket


@pytest.mark.parametrize(
    ("cpu", "timeout", "share"),
    [(1, 60, 0.6), (8, 60, 0.8), (10, 60, 1), (1, 30, 1), (None, 60, 1)],
    ids=["mostly asleep", "some pauses", "no pauses", "a tight deadline", "never seen healthy"],
)
def test_only_a_trial_with_pauses_and_a_loose_deadline_shares_its_slot(cpu, timeout, share):
    plan = make_plan([read_block("run", {"command": "true", "timeout": timeout}, Path())])
    (job,), run = plan.jobs, Run(header=None)
    run.add(Trial(cell=job.cell.id, number=0, round=0, outcome="ok" if cpu else "hang", seconds=10, cpu=cpu or 1))
    group = Group(plan, run, random.Random(0))
    assert group.slots_taken(Ticket(job, 1, 1)) == pytest.approx(share)
    group.may_park = False  # as it is once crowding has cost a trial its deadline
    assert group.slots_taken(Ticket(job, 1, 1)) == 1


@pytest.mark.parametrize(("finished", "in_flight", "enough"), [(1, 1, False), (3, 3, True), (3, 0, False)])
def test_a_group_gives_way_once_its_trials_in_flight_may_decide_it(finished, in_flight, enough):
    plan = make_plan([read_block("run", {"command": "true", "vary-env": "A=1,2", "metric": "hang_rate"}, Path())])
    run = Run(header=None)
    for job, outcome in zip(plan.jobs, ("ok", "hang"), strict=True):
        for number in range(finished + 1):
            run.add(Trial(cell=job.cell.id, number=number, round=number, outcome=outcome, seconds=1))
    group = Group(plan, run, random.Random(0))
    group.flying = [Ticket(job, finished + n, finished + n) for job in plan.jobs for n in range(1, in_flight + 1)]
    assert group.may_have_enough() == enough

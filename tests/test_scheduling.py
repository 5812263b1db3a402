"""How much of a CPU slot a trial books."""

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

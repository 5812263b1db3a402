"""A plan, and a run with no trials yet."""

from pathlib import Path

from forkwatch.model.run import Run
from forkwatch.plan.blocks import read_block
from forkwatch.plan.cells import make_plan


def planned(**settings):
    plan = make_plan([read_block("run", {"command": "true", **settings}, Path())])
    return plan, Run(header=None, cells={job.cell.id: job.cell for job in plan.jobs})

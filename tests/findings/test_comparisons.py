from pathlib import Path

from forkwatch.findings.summary import summarize
from forkwatch.model.records import Header, Machine, Trial
from forkwatch.model.run import Run
from forkwatch.plan.blocks import read_block
from forkwatch.plan.cells import make_plan


def uneven_arms(first, second):
    table = {"command": "true", "vary": {"demo": ["1.0", "1.1"]}, "metric": "step:work"}
    plan = make_plan([read_block("b", table, Path())])
    run = Run(Header(run="r", kind="run", started="2024-01-01T00:00:00Z", machine=Machine("m", "", 1, 1, "")))
    run.cells, run.pairs = {job.cell.id: job.cell for job in plan.jobs}, list(plan.pairs)
    for job, times in zip(plan.jobs, (first, second), strict=True):
        for n, time in enumerate(times, start=1):
            run.add(
                Trial(cell=job.cell.id, number=n, round=n, outcome="ok", seconds=9, steps={"work": time}, alone=True)
            )
    return summarize(run)


def test_an_arm_that_went_on_alone_on_a_slower_machine_makes_no_finding():
    scattered = [0.7, 1.3, 1.0, 0.8, 1.2, 0.9, 1.1]
    summary = uneven_arms(scattered, scattered + [2 + n / 100 for n in range(30)])
    assert summary.findings == []
    assert summary.cells[1].steps["work"].trials == 37


def test_a_finding_shows_the_times_of_the_rounds_that_both_arms_ran():
    (finding,) = uneven_arms([1.0] * 7, [1.5] * 7 + [3.0] * 13).findings
    assert [(arm.timing.median, arm.timing.trials) for arm in finding.arms] == [(1.0, 7), (1.5, 7)]

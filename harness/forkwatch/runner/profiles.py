"""Runs a few profiled trials of each arm of a time finding. They run alone, and count in no rate or time."""

import time

import msgspec

from forkwatch.findings.causes import profiles_of
from forkwatch.model.errors import Unavailable
from forkwatch.model.metrics import TOTAL, Metric
from forkwatch.model.planning import Environment, Job
from forkwatch.model.profiles import Profile
from forkwatch.model.run import Run
from forkwatch.model.summary import Finding
from forkwatch.runner.labels import label_of
from forkwatch.runner.limits import Limits
from forkwatch.store.writing import RunWriter
from forkwatch.trial.execute import run_trial
from forkwatch.trial.handles import DeviceUnhealthy, Discarded, Skipped, TrialContext, TrialHandle

_FEWEST, _MOST = 3, 5
_QUICK = 2.0  # seconds; a trial this short is profiled more often
_MOST_UNHEALTHY = 2


def lacks_profiles(run: Run, finding: Finding) -> bool:
    return any(len(profiles_of(run, cell, Metric.parse(finding.metric).name)) < _FEWEST for cell in finding.cells)


def profile_arms(
    context: TrialContext, arms: list[tuple[Job, Environment]], step: str, writer: RunWriter, limits: Limits
) -> None:
    run = writer.run
    healthy = [t.seconds for job, _ in arms for t in run.counted(job.cell.id) if t.outcome == "ok"]
    longest = max(healthy, default=0.0)
    for number in range(1, (_MOST if longest < _QUICK else _FEWEST) + 1):
        for job, environment in arms:
            stored = profiles_of(run, job.cell.id, step)
            if len(stored) >= number or sum(each.outcome != "ok" for each in stored) >= _MOST_UNHEALTHY:
                continue
            if (
                limits.must_stop
                or time.monotonic() + (job.cell.timeout if _hangs(writer, job) else longest) > limits.until
            ):
                return
            profiled = msgspec.structs.replace(job, profile=step)
            handle = TrialHandle(label_of(run, job, environment), abandon=limits.interrupted)
            try:
                result = run_trial(context, profiled, environment, number, handle)
            except (Discarded, Skipped, DeviceUnhealthy, Unavailable):
                return
            trial, profile = result.trial, Profile(cell=job.cell.id, step=step, outcome=result.trial.outcome)
            if trial.outcome == "ok":
                profile.seconds, profile.parts = (
                    trial.seconds if step == TOTAL else trial.steps.get(step, 0.0),
                    result.parts,
                )
            writer.add_profile(profile)


def _hangs(writer: RunWriter, job: Job) -> bool:
    return any(trial.outcome == "hang" for trial in writer.run.counted(job.cell.id))

"""Explains a trial that was not ok."""

from forkwatch.model.evidence import FaultReport, Snapshot
from forkwatch.model.metrics import ERROR
from forkwatch.model.records import Trial
from forkwatch.reading.snapshots import unreadable
from forkwatch.report.explanations.reports import explain_failure, explain_hang
from forkwatch.snapshot.tracebacks import without_specifics


def explain_trial(trial: Trial, snapshot: Snapshot) -> FaultReport:
    """Returns the report, and gives the trial its signature. A fault in a rule must not lose the trial."""
    try:
        report = explain_hang(snapshot, had_deadline=True) if trial.outcome == "hang" else explain_failure(snapshot)
    except Exception as error:
        if trial.outcome != "hang":
            raise
        report = explain_hang(unreadable(error))
    snapshot.forks = snapshot.forks[:10] + snapshot.forks[10:][-10:]
    snapshot.exits, snapshot.crash = snapshot.exits[-20:], []
    report.cell, trial.signature, trial.kind = trial.cell, report.signature, report.kind
    if trial.outcome == "error":
        trial.facts.setdefault(ERROR, without_specifics(report.title))
    return report

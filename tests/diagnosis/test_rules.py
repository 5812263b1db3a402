"""Every rule, on a stored snapshot of a real hang. tests/snapshots/record.py makes them."""

import builtins
import copy

import msgspec
import pytest
from driver import ROOT

from forkwatch.diagnosis.failures import diagnose_failure
from forkwatch.diagnosis.hangs import diagnose_hang
from forkwatch.model.evidence import Snapshot
from forkwatch.report.explanations.phrasing import wordings
from forkwatch.report.explanations.reports import explain_failure, explain_hang

SNAPSHOTS = ROOT / "tests/snapshots"


def stored(name):
    return msgspec.json.decode((SNAPSHOTS / f"{name}.json").read_bytes(), type=Snapshot)


@pytest.mark.parametrize("rule", wordings("causes"))
def test_each_cause_is_found_and_each_of_its_claims_has_a_basis(rule):
    snapshot = stored(rule)
    diagnosis = (explain_hang if snapshot.processes else explain_failure)(snapshot).diagnosis
    assert diagnosis.rule == rule and diagnosis.basis in ("derived", "guessed")
    assert len(diagnosis.bases) == len(diagnosis.observed)


@pytest.mark.parametrize("path", sorted(SNAPSHOTS.glob("healthy_*.json")), ids=lambda path: path.stem)
def test_a_healthy_wait_gets_no_cause(path):
    assert explain_hang(stored(path.stem)).diagnosis is None


@pytest.mark.parametrize("rule", wordings("causes"))
def test_diagnosis_opens_nothing_and_leaves_the_snapshot_as_it_was(rule, monkeypatch):
    before = copy.deepcopy(snapshot := stored(rule))
    with monkeypatch.context() as patch:
        for name in ("os.stat", "os.open", "io.open"):
            patch.setattr(name, None)
        patch.setattr(builtins, "open", None)
        found = (diagnose_hang if snapshot.processes else diagnose_failure)(snapshot)
    assert (found.match.cause.name, snapshot) == (rule, before)


@pytest.mark.parametrize(
    ("rule", "bases"),
    [
        ("lock_order", ["derived", "derived"]),  # a plain lock's holder is found in the source
        ("import_deadlock", ["seen", "seen"]),
        ("waits_holding_a_lock", ["seen", "derived"]),
        ("healthy_holder", ["derived"]),
        ("lost_python_thread", ["seen"]),
    ],
)
def test_each_edge_says_how_it_is_known(rule, bases):
    links = diagnose_hang(stored(rule)).case.chain[1:]
    assert ["guessed" if link.guessed else "derived" if link.derived else "seen" for link in links] == bases

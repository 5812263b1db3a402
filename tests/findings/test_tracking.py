import pytest
from driver import ROOT
from msgspec.structs import replace

from forkwatch.findings.standing import standing_of
from forkwatch.findings.summary import summary_of
from forkwatch.store.history import read_history


@pytest.mark.parametrize(("known", "fails"), [((True, False), True), ((False, True), True), ((True, True), False)])
def test_a_hang_that_two_blocks_find_is_known_only_if_both_know_it(known, fails):
    (entry,) = read_history(ROOT / "tests/format_1", summary_of).entries
    hang = entry.summary.findings[0]
    summary = replace(entry.summary, findings=[replace(hang, known=each) for each in known], ledger=[])
    assert standing_of([entry._replace(summary=summary)], []).fails is fails

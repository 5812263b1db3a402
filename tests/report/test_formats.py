from driver import ROOT

from forkwatch.findings.summary import summary_of
from forkwatch.report.formats import as_markdown
from forkwatch.report.view import RunView
from forkwatch.store.history import read_history


def test_markdown_fits_in_a_comment():
    summary = max(
        (entry.summary for entry in read_history(ROOT / "results", summary_of).entries), key=lambda s: len(s.findings)
    )
    summary.findings *= 300
    assert 40_000 < len(text := as_markdown(RunView(summary))) < 65_536
    assert text.count("```") % 2 == 0

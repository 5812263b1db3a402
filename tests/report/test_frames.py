import json

import pytest
from support.probed_scripts import ARMS, probed

import forkwatch as package


def test_the_total_is_a_column_and_a_hang_has_none(forkwatch):
    forkwatch("run", probed(forkwatch, "time.sleep(99 * new)"), ARMS, "--trials=1", "--timeout=1", status=1)
    trials = package.load_results(forkwatch.folder / "results").set_index("env:ARM")
    assert trials["step:total"].dropna().to_dict() == {"old": trials["seconds"]["old"]}


def test_the_data_frames_agree_with_the_summaries(committed):
    trials, findings = package.load_results(committed), package.load_findings(committed)
    summaries = [json.loads(path.read_text()) for path in committed.glob("*/*/summary.json")]
    assert len(trials) == sum(cell["trials"] for summary in summaries for cell in summary["cells"])
    assert len(findings) == sum(len(summary["findings"]) for summary in summaries)
    control = findings[findings["control"]].iloc[0]
    arm = trials[(trials["run"] == control["run"]) & (trials["cell"] == control["after_cell"])]
    assert set(arm["package:pytorch-lightning"]) == {"1.7.0"}
    assert (arm["outcome"] == "hang").mean() == pytest.approx(control["after_value"], abs=1e-3)

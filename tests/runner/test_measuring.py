"""Version axes, from the index to the finding, on small real wheels."""

import json
import shlex
import sys

from driver import PYTHON
from package_index import HANG, wheel

QUICK = ("--margin=0.5", "--metric=hang_rate,failure_rate,fact:*")


def brief(summary):
    return [(f["kind"], f["metric"], f["before"], f["after"]) for f in summary["findings"]]


def matrix(forkwatch, versions, extra=""):
    text = f"""
        [default.demo]
        scenario = "script.py"
        python = {PYTHON}
        vary = {{ demo = {versions} }}
        margin = 0.5
        overlap = true
        metric = ["hang_rate", "failure_rate"]
        {extra}
    """
    forkwatch.script(text, "forkwatch.toml")


def test_a_regression_and_its_recovery(forkwatch, uses_demo):
    summary = forkwatch.json("run", *uses_demo, *QUICK, "--vary=demo=1.0,1.1,1.2,1.5", status=1)
    assert brief(summary) == [("regression", "hang_rate", "1.1", "1.2"), ("improvement", "hang_rate", "1.2", "1.5")]
    assert [c["verdict"] for c in summary["comparisons"] if c["metric"] == "hang_rate"] == [
        "same",
        "changed",
        "changed",
        "same",  # the two ends
    ]
    assert [cell["as_of"] for cell in summary["cells"]][2:] == ["2024-03-10", "2024-06-10"]
    finding = summary["findings"][0]
    assert finding["symptoms"][0]["new"]
    again = forkwatch.json(*shlex.split(finding["again"])[1:], *QUICK, "--overlap", status=1)
    assert brief(again) == brief(summary)[:1]
    assert not again["findings"][0]["symptoms"][0]["new"]


def test_latency_is_judged_from_trials_that_ran_alone(forkwatch, uses_demo):
    summary = forkwatch.json("run", *uses_demo, "--vary=demo=1.5,1.6", "--metric=step:work", status=1)
    assert brief(summary) == [("regression", "step:work", "1.5", "1.6")]
    assert all(trial["alone"] for trial in forkwatch.stored("trials.jsonl") if trial["number"])


def test_errors_and_forks_are_findings(forkwatch, uses_demo):
    summary = forkwatch.json("run", *uses_demo, *QUICK, "--vary=demo=1.5,1.7", status=1)
    assert brief(summary) == [("regression", "failure_rate", "1.5", "1.7")]
    assert summary["findings"][0]["symptoms"][0]["title"] == "KeyError: 'gone'"
    done = forkwatch("run", *uses_demo, "--trials=1", "--vary=demo=1.5,1.8", status=0)
    assert "New in demo 1.8: 1 fork in work." in done.stdout
    assert "UNDECIDED" in done.stdout
    assert "rules out more than 98%" in done.stdout


def test_a_cell_that_cannot_be_built_does_not_stop_the_rest(forkwatch, uses_demo):
    cells = forkwatch.json("run", *uses_demo, "--vary=demo=1.4,1.5,7.7", "--trials=1", status=3)["cells"]
    assert [cell["status"] for cell in cells] == ["unavailable", "measured", "unavailable"]
    assert "missing-dependency" in cells[0]["reason"]
    assert "no release 7.7. Nearest: 1.9, 2.0rc1" in cells[2]["reason"]


def test_ranges_and_latest_respect_dates_and_leave_out_odd_releases(forkwatch, uses_demo):
    def versions(*words):
        return [cell["at"]["demo"] for cell in forkwatch.json("run", *uses_demo, "--dry-run", *words)["cells"]]

    assert versions("--vary", "Demo>=1.1,<1.4") == ["1.1", "1.2", "1.3"]
    assert versions("--vary=demo=latest") == ["1.9"]
    assert versions("--vary=demo=latest", "--pre") == ["2.0rc1"]
    assert versions("--vary=demo=latest", "--as-of=2024-03-10") == ["1.2"]
    assert versions("--vary=demo=latest", "--as-of=2024-03-09") == ["1.1"]
    assert not (forkwatch.folder / "results").exists()


def test_dependencies_are_dated_listed_and_replayed(forkwatch):
    script = forkwatch.script("import app, forkwatch_probe\nwith forkwatch_probe.step('work', 1):\n    app.work()")
    summary = forkwatch.json("run", script, f"--python={sys.executable}", "--overlap", *QUICK, "--vary=app=1.0,2.0")
    assert summary["findings"][0]["differences"] == {"engine": ["1.0", "1.3"], "trim": ["1.0", "2.0"]}
    good = summary["cells"][0]["lock"]
    (lock,) = forkwatch.folder.glob(f"results/*/*/locks/{good}.txt")
    assert forkwatch.cell(script, "--lock", lock, "--trials=1", status=0)["lock"] == good


def test_the_command_that_reproduces_keeps_both_a_lock_and_a_date(forkwatch, uses_demo):
    words = (*uses_demo, "--with=demo", f"--lock={forkwatch.script('demo==1.7', 'pins.txt')}", "--as-of=2024-12-01")
    assert "--as-of 2024-12-01 --lock pins.txt" in forkwatch("run", *words, "--trials=1", status=1).stdout


def test_a_header_supplies_dependencies_and_options_overrule_it(forkwatch):
    script = forkwatch.script(f"""
        # /// script
        # requires-python = ">={PYTHON}"
        # dependencies = ["demo==1.0"]
        # ///
        import demo, os
        assert os.path.exists(demo.__cached__)
    """)
    assert forkwatch.cell(script, "--trials=1", status=0)["packages"] == {"demo": "1.0"}
    assert forkwatch.cell(script, "--trials=1", "--with=demo==1.1", status=0)["packages"] == {"demo": "1.1"}


def test_a_local_wheel_is_a_version(forkwatch, uses_demo):
    (forkwatch.folder / "demo-1.1-py3-none-any.whl").write_bytes(wheel("demo", "1.1", HANG))
    summary = forkwatch.json("run", *uses_demo, *QUICK, "--vary=demo=1.1,./demo-1.1-py3-none-any.whl", status=1)
    assert summary["findings"][0]["after"].startswith("1.1+local.")


def test_two_runs_share_a_cold_cache_and_a_results_folder(forkwatch, uses_demo, tmp_path):
    words = ("run", *uses_demo, "--vary=demo=1.0,1.1", "--trials=2", "--json")
    runs = [forkwatch.start(*words, env={"FORKWATCH_CACHE": str(tmp_path / "cold")}) for _ in range(2)]
    summaries = [json.loads(run.communicate(timeout=120)[0]) for run in runs]
    assert [cell["outcomes"]["ok"] for summary in summaries for cell in summary["cells"]] == [2] * 4
    assert len(list(tmp_path.glob("cold/environments/*/bin"))) == len(list(tmp_path.glob("results/*/*"))) == 2


def test_known_regressions_and_the_control(forkwatch, uses_demo):
    entry = 'known = [{{ metric = "hang_rate", before = 1.1, after = {}, control = {} }}]'
    matrix(forkwatch, [1.1, 1.2])
    forkwatch("matrix", status=1)
    forkwatch("compare", "1.1", "1.2", status=1)
    matrix(forkwatch, [1.1, 1.2], entry.format(1.2, "true"))
    assert forkwatch.json("compare", "1.1", "1.2", status=0)["findings"][0]["known"]
    assert forkwatch.json("matrix", status=0)["control"] == "fired"
    matrix(forkwatch, [1.1, 1.5], entry.format(1.5, "false"))
    assert "did not show" in forkwatch.json("matrix", status=0)["warnings"][0]
    matrix(forkwatch, [1.1, 1.5], entry.format(1.5, "true"))
    blind = forkwatch.json("matrix", status=3)
    assert (blind["control"], blind["cells"][0]["trials"]) == ("missed", 100)


def test_a_gated_fact_fails_a_matrix_and_a_broken_cell_is_unmeasured(forkwatch, uses_demo):
    matrix(forkwatch, [1.5, 1.8], 'gate = "fact:forks"')
    assert brief(forkwatch.json("matrix", status=1)) == [("change", "fact:forks", "1.5", "1.8")]
    matrix(forkwatch, [1.7], "trials = 2")
    assert "all 2 trials failed" in forkwatch("matrix", status=3).stdout


def test_comparing_across_runs_judges_rates_and_only_describes_times(forkwatch, uses_demo):
    runs = {
        v: forkwatch.json("run", *uses_demo, f"--vary=demo={v}", "--trials=8")["run"] for v in ("1.2", "1.5", "1.6")
    }
    slower = forkwatch.json("compare", "demo==1.5", "demo==1.6", status=0)
    assert [c["verdict"] for c in slower["comparisons"] if c["metric"] == "step:work"] == ["undecided"]
    assert forkwatch.json("compare", runs["1.5"], runs["1.2"], status=1)["findings"][0]["kind"] == "regression"
    assert "1.2, 1.5, 1.6" in forkwatch("compare", "1.5", "3.0", status=2).stderr

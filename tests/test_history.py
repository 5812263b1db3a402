"""Long ranges of releases: --every minor, drift, --disk-limit, and runners whose hardware changes."""

import math
import random
import re
import sys
import zipfile
from pathlib import Path

import pytest
from driver import wait_until
from package_index import HANG, OK, Index

from forkwatch.cli import display
from forkwatch.findings.stored import compare_versions
from forkwatch.findings.summary import summarize
from forkwatch.model.records import Header, Machine, Trial
from forkwatch.model.run import Run
from forkwatch.plan.blocks import read_block
from forkwatch.plan.cells import make_plan
from forkwatch.runner.listener import Progress

# Comments, so that a release takes up 1 MB and its bytecode nothing.
PADDING = "".join(f"# {random.Random(line).randbytes(500).hex()}\n" for line in range(1000))


def sleeping(seconds):
    return f"import time\n\ndef work():\n    time.sleep({seconds})\n"


@pytest.fixture
def releases(forkwatch):
    with Index() as index:
        forkwatch.variables |= {"UV_DEFAULT_INDEX": index.url, "FORKWATCH_CACHE": str(forkwatch.folder / "cache")}

        def publish(sources):
            days = (f"2024-{month:02}-10" for month in range(1, 13))
            index.packages = {"demo": {version: (next(days), source, []) for version, source in sources.items()}}

        yield publish


def test_every_minor_takes_the_last_patch_of_each_and_stores_its_day(forkwatch, uses_demo, releases):
    releases(dict.fromkeys(["1.0.0", "1.0.1", "1.1.0", "1.1.9", "1.1.10", "1.2.0rc1", "2.0.0", "2.0.1"], OK))
    summary = forkwatch.json("run", *uses_demo, "--vary=demo>=1.0,<2.0.1", "--every=minor", "--trials=1", status=0)
    assert [(cell["at"]["demo"], cell["released"]["demo"]) for cell in summary["cells"]] == [
        ("1.0.1", "2024-02-10"),
        ("1.1.10", "2024-05-10"),
        ("2.0.0", "2024-07-10"),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary=demo=1.0,1.1", "--every=minor"], "has none"),
        (["--vary=demo>=1", "--every=major"], "minor"),
        (["--disk-limit=0"], "gigabytes above zero"),
        (["--disk-limit=lots"], "gigabytes above zero"),
    ],
)
def test_what_cannot_be_honoured_is_refused(forkwatch, uses_demo, words, message):
    assert message in forkwatch("run", *uses_demo, *words, status=2).stderr


def test_steps_that_each_pass_add_up_to_a_finding_with_a_cause(forkwatch, uses_demo, releases):
    releases({f"1.{n}": sleeping(0.08 * 1.1**n) for n in range(5)})
    summary = forkwatch.json("run", *uses_demo, "--vary=demo>=1", "--metric=step:work", status=1)
    (finding,) = summary["findings"]
    assert (finding["before"], finding["after"], finding["drift"]) == ("1.0", "1.4", True)
    assert "demo.py" in finding["causes"][0]["where"]
    assert sum(pair["alpha"] for pair in forkwatch.stored("pairs.jsonl")) <= 0.05 + 1e-9


def simulated_run(medians, seed):
    table = {"command": "true", "vary": {"demo": [f"1.{n}" for n in range(len(medians))]}, "metric": "step:work"}
    plan, chance = make_plan([read_block("b", table, Path())]), random.Random(seed)
    run = Run(Header(run="r", kind="run", started="2024-01-01T00:00:00Z", machine=Machine("m", "", 1, 1, "")))
    run.cells, run.pairs = {job.cell.id: job.cell for job in plan.jobs}, list(plan.pairs)
    for job, median in zip(plan.jobs, medians, strict=True):
        for n in range(1, 21):
            steps = {"work": chance.lognormvariate(math.log(median), 0.04)}
            run.add(Trial(cell=job.cell.id, number=n, round=n, outcome="ok", seconds=9, steps=steps, alone=True))
    return run


def simulated_findings(medians, seed):
    return [(each.before, each.after, each.drift) for each in summarize(simulated_run(medians, seed)).findings]


@pytest.mark.parametrize(
    ("medians", "expected"),
    [
        ([1, 1, 1, 1, 1], []),
        ([1, 1, 2, 2, 2], [("1.1", "1.2", False)]),
        ([1, 1.1, 2.2, 2.42, 2.66], [("1.1", "1.2", False), ("1.0", "1.4", True)]),
    ],
)
def test_the_ends_are_a_finding_only_for_what_no_step_accounts_for(medians, expected):
    assert all(simulated_findings(medians, seed) == expected for seed in range(20))


@pytest.mark.parametrize(
    ("medians", "drift", "note"),
    [
        ([1, 1, 2, 2, 2], False, "Between these releases, it changed at 1.1 → 1.2."),
        ([1, 1.1, 1.21, 1.33, 1.46], True, "This is drift"),
    ],
)
def test_comparing_the_ends_of_a_stored_run_allows_for_the_steps_between(medians, drift, note):
    (finding,) = compare_versions([simulated_run(medians, 0)], ("1.0", "1.4"), None, []).findings
    assert finding.drift == drift
    assert finding.notes[-1].startswith(note)


def test_drift_is_not_claimed_over_a_step_that_is_undecided():
    run = simulated_run([1, 1, 2, 2, 2], 0)
    middle = list(run.cells)[2]
    run.trials[middle] = {n: trial for n, trial in run.trials[middle].items() if n <= 2}
    (finding,) = summarize(run).findings
    assert finding.notes[-1].startswith("This may be drift")
    assert finding.notes[-1].endswith("1.1 → 1.2, 1.2 → 1.3.")


def peak_of(done):
    return float(re.search(r"took up at most ([\d.e-]+) GB", done.stderr)[1])


def test_a_chain_too_large_for_the_disk_is_measured_in_pieces(forkwatch, uses_demo, releases):
    releases({f"1.{n}": PADDING + (HANG if n == 5 else OK) for n in range(6)})
    words = ["run", *uses_demo, "--vary=demo>=1", "--metric=hang_rate", "--margin=0.7"]
    done = forkwatch(*words, "--disk-limit=0.006", status=1)
    assert 0.002 < peak_of(done) <= 0.006
    summary = forkwatch.json("compare", "1.4", "1.5")
    assert [finding["kind"] for finding in summary["findings"]] == ["regression"]
    assert "(again)" in done.stdout
    assert len(list(forkwatch.folder.glob("cache/environments/*/forkwatch-lock.txt"))) < 6
    starts = {}
    for trial in forkwatch.stored("trials.jsonl"):
        starts.setdefault(trial["cell"], []).append(trial["started"])
    for first, second in (pair["cells"] for pair in forkwatch.stored("pairs.jsonl")):
        assert min(starts[second]) < max(starts[first])  # the arms of each comparison ran together
        assert min(starts[first]) < max(starts[second])


def test_a_run_under_a_disk_limit_resumes_with_the_same_pieces(forkwatch, uses_demo, releases):
    releases({f"1.{n}": PADDING + sleeping(0.5) for n in range(4)})
    words = ["run", *uses_demo, "--vary=demo>=1", "--metric=hang_rate", "--trials=4", "--disk-limit=0.006"]
    process = forkwatch.start(*words)
    wait_until(lambda: forkwatch.stored("trials.jsonl"), 90)
    process.terminate()
    process.communicate(timeout=60)
    ended = forkwatch.json(*words, "--resume", status=0)
    assert any("copy_of" in cell for cell in ended["cells"])
    assert {cell["trials"] for cell in ended["cells"]} == {4}


def test_an_environment_that_cannot_fit_is_unavailable(forkwatch, uses_demo, releases):
    releases({"1.0": PADDING + OK, "1.1": PADDING + OK})
    forkwatch("run", *uses_demo, "--vary=demo=1.0", "--trials=1", status=0)
    for version in ("1.0", "1.1"):  # built already, and not
        done = forkwatch("run", *uses_demo, f"--vary=demo={version}", "--disk-limit=0.0005", status=3)
        assert "Raise the limit" in done.stdout
    assert len(list(forkwatch.folder.glob("cache/environments/*/forkwatch-lock.txt"))) == 1  # none went in vain


def test_a_run_too_short_to_decide_does_not_hide_a_stored_regression(forkwatch, uses_demo):
    words = ["run", *uses_demo, "--vary=demo=1.1,1.2", "--metric=hang_rate"]
    forkwatch(*words, status=1)
    forkwatch(*words, "--trials=1")
    assert forkwatch.json("compare", "1.1", "1.2", status=1)["findings"][0]["kind"] == "regression"


def test_a_night_with_room_for_two_locks_still_measures_its_anchor(forkwatch, uses_demo, releases):
    releases({f"1.{n}": PADDING + sleeping(0.08 * 1.13**n) for n in range(3)})
    block = f'[nightly.b]\nscenario = "script.py"\npython = "{sys.executable}"\nvary.demo = "latest"\n'
    forkwatch.script(block + 'metric = "step:work"', "forkwatch.toml")
    for month in (1, 2):
        forkwatch("nightly", f"--as-of=2024-0{month}-20", "--disk-limit=0.006", status=0)
    night = forkwatch.json("nightly", "--as-of=2024-03-20", "--disk-limit=0.006", status=1)
    assert any("copy_of" in cell for cell in night["cells"])
    (finding,) = night["findings"]
    assert "slowed over several nights" in " ".join(finding["notes"])


def test_a_hosted_runner_is_one_machine_and_any_machine_can_be_named(forkwatch):
    def machine(**variables):
        return forkwatch.json("run", "--trials=1", "--", "true", env=variables)["machine"]

    assert re.fullmatch(r"github-[a-z0-9-]+-\d+c.*", machine(RUNNER_ENVIRONMENT="github-hosted"))
    assert machine(FORKWATCH_MACHINE="ci.pool-1") == "ci.pool-1"
    assert "names a folder" in forkwatch("run", "--", "true", env={"FORKWATCH_MACHINE": "../x"}, status=2).stderr


def test_a_probes_time_always_says_whether_there_was_a_gpu(forkwatch, committed):
    for form in ("text", "markdown", "junit"):
        lines = forkwatch("compare", "1.6.5", "1.7.0", f"--format={form}").stdout.unwrapped.splitlines()
        probes = [line for line in lines if "probe time" in line]
        assert probes
        assert all("no GPU" in line for line in probes), form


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


@pytest.mark.parametrize(("stages", "words"), [(1, "s left · probe"), (5, "s left in stage 1 of 5 · probe")])
def test_the_time_left_names_its_stage_if_there_are_others(stages, words, capsys, monkeypatch):
    monkeypatch.setattr(display, "_PLAIN_EVERY", 0)
    shown = display.Display(json=False)
    shown.stage(1, stages)
    shown.progress(Progress("probe", seconds_left=30))
    assert words in capsys.readouterr().err


def test_a_release_that_needs_another_python_says_what_to_do(forkwatch, uses_demo):
    metadata = "Metadata-Version: 2.1\nName: later\nVersion: 1.0\nRequires-Python: >=4\n"
    (wheels := forkwatch.folder / "wheels").mkdir()
    with zipfile.ZipFile(wheels / "later-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("later-1.0.dist-info/METADATA", metadata)
        wheel.writestr("later-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("later-1.0.dist-info/RECORD", "")
    forkwatch.variables |= {"UV_FIND_LINKS": str(wheels)}
    assert "Choose a Python that it supports" in forkwatch.cell(*uses_demo, "--with=later==1.0", status=3)["reason"]

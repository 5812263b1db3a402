"""Green means measured: no status 0 while something hung, slowed or went unmeasured."""

import os
import signal
import sys
from xml.etree import ElementTree

import pytest
from driver import PYTHON, wait_until
from package_index import OK, PACKAGES, Index, wheel

import forkwatch as package

WARM_UP = "'FORKWATCH_AUDIT' in os.environ"
ARMS = "--vary-env=ARM=old,new"


def probed(forkwatch, source):
    return forkwatch.script(
        f"import os, time\nfrom forkwatch_probe import *\nnew = os.environ.get('ARM') == 'new'\n{source}"
    )


def matrix(forkwatch, settings):
    forkwatch.script(f'[default.b]\nscenario = "script.py"\noverlap = true\n{settings}', "forkwatch.toml")


def changed(summary):
    return [finding["metric"] for finding in summary["findings"]]


@pytest.mark.parametrize("hangs", [WARM_UP, "len(os.listdir('marks')) % 4 == 3"], ids=["warm-up", "some trials"])
def test_a_hang_does_not_hide_a_slowdown(forkwatch, hangs):
    (forkwatch.folder / "marks").mkdir()
    source = f"""
if new: open(f'marks/{{time.time()}}', 'w')
with step('work', 1): time.sleep(99 if new and {hangs} else 0.15 if new else 0.03)"""
    summary = forkwatch.json("run", probed(forkwatch, source), ARMS, "--metric=step:work", "--strict", status=1)
    assert changed(summary) == ["step:work"]
    assert "1 configuration hung" in summary["headline"]


def test_a_warm_ups_hang_is_explained_apart_from_the_rate(forkwatch):
    script = probed(forkwatch, f"if {WARM_UP}: time.sleep(99)")
    output = forkwatch("run", script, "--trials=2", "--timeout=1.5", status=1).stdout
    assert "in the warm-up" in output
    assert "script.py:4" in output
    assert "2 trials, all ok, 1 uncounted warm-up hung" in output
    forkwatch("report", "--no-asv", status=0)
    assert "its warm-up hung" in (forkwatch.folder / "site/index.html").read_text()


def test_a_matrix_counts_a_lone_hang_and_fails_on_it_when_strict(forkwatch):
    probed(forkwatch, "time.sleep(99)")
    matrix(forkwatch, "trials = 1\ntimeout = 0.5")
    assert forkwatch.json("matrix", status=0)["headline"].startswith("1 configuration hung;")
    forkwatch("matrix", "--strict", status=1)
    matrix(forkwatch, 'trials = 1\ntimeout = 0.5\nexpect = "hang"')
    assert "1 configuration hung as expected" in forkwatch("matrix", "--strict", status=0).stdout
    probed(forkwatch, "raise SystemExit(1)")
    assert "expects hangs, and had none" in forkwatch("matrix", status=3).stdout
    matrix(forkwatch, 'trials = 1\nexpect = "fail"')
    forkwatch("matrix", "--strict", status=0)


@pytest.mark.parametrize(
    ("command", "control"), [("matrix", "true"), ("matrix", "false"), ("nightly", "true"), ("nightly", "false")]
)
def test_an_entry_that_matches_no_pair_is_refused(forkwatch, uses_demo, command, control):
    entry = f'{{ metric = "hang_rate", before = "1.1", after = "1.20", control = {control} }}'
    matrix(forkwatch, f'python = "{PYTHON}"\nvary = {{ demo = ["1.1", "1.2"] }}\nknown = [{entry}]')
    assert "It compares: demo 1.1 → 1.2." in forkwatch(command, "default", status=2).stderr
    assert not (forkwatch.folder / "results").exists()


@pytest.mark.parametrize(
    "source",
    [
        "if not new: fact('it', 1)",
        "if new: fact('it', 1)",
        "fact('it', f'/usr/lib/{new}/libcuda.so')",
        "fact('it', f'/srv/{new}/libcuda.so')",
        "fact('it', [{'at': f'https://{new}.example/x'}])",
        "fact('it', f'password={new}1234')",
        "fact('it', 'x' * 2000 + str(new))",
    ],
)
def test_a_gated_fact_that_differs_is_a_change_even_with_one_trial(forkwatch, source):
    probed(forkwatch, source)
    matrix(forkwatch, 'vary-env = { ARM = ["old", "new"] }\ngate = "fact:it"\ntrials = 1')
    summary = forkwatch.json("matrix", status=1)
    assert changed(summary) == ["fact:it"]
    assert [cell["trials"] for cell in summary["cells"]] == [1, 1]
    forkwatch("report", "--no-asv", status=0)
    assert len(package.load_findings(forkwatch.folder / "results")) == 1


def test_an_environments_own_folders_are_no_change(forkwatch):
    probed(forkwatch, "import demo, sys, tempfile\nfact('it', [demo.__file__, sys.executable, tempfile.gettempdir()])")
    matrix(forkwatch, f'python = "{PYTHON}"\nvary = {{ demo = ["1.0", "1.1"] }}\ngate = "fact:it"\ntrials = 1')
    assert forkwatch.json("matrix", status=0)["cells"][0]["facts"]["it"] == ["demo.py", "<env>/bin/python", "<tmp>/t"]


def test_a_gated_time_fails_along_any_axis(forkwatch):
    probed(forkwatch, "with step('work'): time.sleep(0.15 if new else 0.03)")
    matrix(forkwatch, 'vary-env = { ARM = ["old", "new"] }\nmetric = "fact:*"\ngate = "step:work"')
    assert changed(forkwatch.json("matrix", status=1)) == ["step:work"]


@pytest.mark.parametrize(
    "settings",
    [
        'metric = "step:wrok"',
        'metric = "step:wrok"\nvary-env = { ARM = ["old", "new"] }',
        'metric = "step:old"\nvary-env = { ARM = ["old", "new"] }',
        'gate = "fact:poisons"\nvary-env = { ARM = ["old", "new"] }',
        'gate = "fact:poisons"',
    ],
)
def test_a_metric_that_was_named_and_never_recorded_is_unmeasured(forkwatch, settings):
    probed(forkwatch, "with step('new' if new else 'old'): pass")
    matrix(forkwatch, f"trials = 2\n{settings}")
    (problem,) = forkwatch.json("matrix", status=3)["problems"]
    assert "It records " in problem


def test_a_scripts_own_step_called_total_is_the_one_that_is_timed(forkwatch):
    script = probed(forkwatch, "with step('total'): pass\ntime.sleep(0.3)")
    assert forkwatch.cell(script, "--trials=1", status=0)["steps"]["total"]["median"] < 0.3


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("job.ipynb", '{"cells": [], "nbformat": 4}', "jupyter nbconvert --to script job.ipynb"),
        ("job.py", '{"cells": [], "nbformat": 4}', "is a notebook"),
        ("job.py", "import os\nport = os.getpid()\ndef test_it():\n    pass", "forkwatch run -- pytest job.py"),
        ("job.py", "class Server:\n    async def test_it(self):\n        pass", "only defines tests"),
        ("job.json", '{"a": 1}', "holds data"),
        ("job.yaml", "a: 1", "holds data"),
        ("job.sh", "true", "forkwatch run -- bash job.sh"),
        ("job.sh", "#!/bin/sh\r\ntrue\r\n", "Windows line ends"),
        ("job.sh", "#!/bin/nosuchshell\ntrue", "not installed"),
    ],
)
def test_a_file_that_is_no_script_is_refused(forkwatch, name, source, message):
    assert message in forkwatch("run", forkwatch.script(source, name), status=2).stderr


@pytest.mark.parametrize(
    "last_line", ["test_it()", "result = test_it()", "print(1)", "if __name__ == '__main__': x = 1"]
)
def test_a_script_may_have_a_function_that_is_named_like_a_test(forkwatch, last_line):
    assert (
        forkwatch.cell(forkwatch.script(f"def test_it():\n    pass\n{last_line}"), "--trials=1")["outcomes"]["ok"] == 1
    )


@pytest.mark.parametrize(
    ("words", "advice"),
    [(["python", "job.py"], "Put -- before a command"), (["job.py::test_it"], "run -- pytest job.py::test_it")],
)
def test_a_command_or_a_test_in_a_scripts_place_is_told_the_way(forkwatch, words, advice):
    assert advice in forkwatch("run", *words, status=2).stderr


@pytest.mark.parametrize("first_line", ["#!/bin/bash", "#!/usr/bin/env bash", "#! /bin/sh -e"])
def test_a_shell_script_needs_no_run_bit(forkwatch, first_line):
    forkwatch("run", forkwatch.script(f"{first_line}\necho $1 > ran", "job.sh"), "--trials=1", "--", "hi", status=0)
    assert (forkwatch.folder / "ran").read_text() == "hi\n"


@pytest.mark.parametrize(
    ("name", "wrapper", "status"),
    [
        ("w.sh", "#!/bin/sh\nPYTHONPATH=. python script.py", 3),
        ("w.sh", "#!/bin/sh\npython -c pass; python -I script.py", 3),
        ("w.py", "import subprocess, sys; subprocess.run([sys.executable, '-I', 'script.py'])", 3),
        ("w.py", "import os, sys; os.execve(sys.executable, [sys.executable, 'script.py'], {})", 3),
        ("w.sh", "#!/bin/sh\nPYTHONPATH=.:$PYTHONPATH python script.py", 0),
        ("w.py", "pass", 0),
    ],
)
def test_a_start_method_that_never_arrives_is_not_measured(forkwatch, name, wrapper, status):
    forkwatch.script("import multiprocessing as m\nif __name__ == '__main__':\n    m.Process(target=int).start()")
    cell = forkwatch.cell(forkwatch.script(wrapper, name), "--start-method=spawn", "--trials=1", status=status)
    assert ("no process was seen to use the start method spawn" in (cell["reason"] or "")) == bool(status)


def test_forks_that_nothing_watched_are_not_recorded_as_none(forkwatch):
    words = ("--trials=1", "--", "python", "-I", "-c", "import os; os.fork()")
    assert "forks" not in forkwatch.cell(*words, status=0)["facts"]


def test_options_are_honoured_or_refused(forkwatch, uses_demo):
    assert (
        "cannot honour --trials" in forkwatch("bisect", *uses_demo, "demo", "1.0", "1.3", "--trials=3", status=2).stderr
    )
    assert "Add --cluster" in forkwatch("run", *uses_demo, "--gpus=1", status=2).stderr
    mistyped = forkwatch("bisect", *uses_demo, "demo", "1.0", "1.1", "--signature=0123456789", status=3)
    assert "no trial had the signature 0123456789" in mistyped.stdout
    (forkwatch.folder / "demo-1.1-py3-none-any.whl").write_bytes(wheel("demo", "1.1", OK))
    forkwatch.script('[nightly.b]\nscenario = "script.py"\nvary = { demo = "latest" }\nenv = "A=1"', "forkwatch.toml")
    options = ("--against=1.1", "--trials=2", "--timeout=7", "--env=B=2")
    cells = forkwatch.json("gate", "./demo-1.1-py3-none-any.whl", *options, status=0)["cells"]
    assert [(c["trials"], c["timeout"], c["variables"]) for c in cells] == [(2, 7, {"A": "1", "B": "2"})] * 2


def interrupted(forkwatch, *words, **options):
    process = forkwatch.start(*words, **options)
    wait_until(lambda: len(forkwatch.stored("trials.jsonl")) > 2)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130


@pytest.mark.parametrize("wanted", ["--vary=moving=latest", "--with=moving"])
def test_resuming_keeps_the_stored_lock_after_a_new_release(forkwatch, monkeypatch, wanted):
    monkeypatch.setitem(PACKAGES, "moving", {"1.0": ("2024-01-01", "VERSION = 1", [])})
    script = probed(forkwatch, "import moving\nfact('version', moving.VERSION)\ntime.sleep(0.1)")
    words = ("run", script, wanted, "--trials=30", "--jobs=1")
    with Index() as index:
        caches = [
            {"FORKWATCH_CACHE": str(forkwatch.folder / n), "UV_NO_CACHE": "1", "UV_DEFAULT_INDEX": index.url}
            for n in "ab"
        ]
        interrupted(forkwatch, *words, env=caches[0])
        PACKAGES["moving"]["2.0"] = ("2024-02-01", "VERSION = 2", [])
        (cell,) = forkwatch.json(*words, "--resume", env=caches[1], status=0)["cells"]
    assert (cell["trials"], cell["facts"]["version"], cell["packages"]) == (30, 1, {"moving": "1.0"})


def test_resuming_refuses_a_command_whose_script_was_edited(forkwatch):
    words = ("--trials=30", "--jobs=1", "--", "python", probed(forkwatch, "time.sleep(0.1)"))
    interrupted(forkwatch, "run", *words)
    probed(forkwatch, "pass")
    assert "has been edited" in forkwatch("run", "--resume", *words, status=2).stderr


def test_comparing_two_runs_says_what_else_changed(forkwatch):
    forkwatch("run", probed(forkwatch, "pass"), "--trials=2", status=0)
    forkwatch("run", probed(forkwatch, "pass  # edited"), "--trials=2", env={"OMP_NUM_THREADS": "7"}, status=0)
    output = forkwatch("compare", "previous", "latest", status=0).stdout
    assert "the script of script.py was edited" in output
    assert "different values of OMP_NUM_THREADS" in output


def test_comparing_with_a_run_that_lost_a_cell_is_unmeasured(forkwatch):
    for skipped in ("none", "new"):
        source = f"if os.environ['ARM'] == {skipped!r}: os.kill(os.getppid(), 9); time.sleep(9)"
        forkwatch("run", probed(forkwatch, source), ARMS, "--trials=2", env={"FORKWATCH_ISOLATION": "subreaper"})
    junit = ElementTree.fromstring(forkwatch("compare", "previous", "latest", "--format=junit", status=3).stdout)
    assert junit[0].get("errors") == "1"


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 400)])
def test_a_run_that_has_lost_trials_is_named_as_damaged(forkwatch, damage):
    run = forkwatch.json("run", "--trials=5", "--", "true", status=0)["run"]
    damage(next(forkwatch.folder.glob("results/*/*/trials.jsonl")))
    assert f"{run} is damaged: trials.jsonl holds" in forkwatch("report", "--no-asv", status=0).stderr
    assert "1 run damaged" in (forkwatch.folder / "site/badge.svg").read_text()
    with pytest.warns(UserWarning, match=f"{run} is damaged"):
        package.load_results(forkwatch.folder / "results")


@pytest.mark.parametrize(
    "words", [["run", "--trials=1", "--", "true"], ["run", "--trials=1", "--json", "--", "true"], ["list"]]
)
def test_a_closed_pipe_gives_the_usual_status(forkwatch, words):
    reader, writer = os.pipe()
    os.close(reader)
    process = forkwatch.start(*words, stdout=writer)
    os.close(writer)
    assert "Error" not in process.communicate(timeout=60)[1]
    assert process.returncode == 141
    assert len(list(forkwatch.folder.glob("results/*/*/summary.json"))) == (words[0] == "run")


def test_the_total_is_a_column_and_a_hang_has_none(forkwatch):
    forkwatch("run", probed(forkwatch, "time.sleep(99 * new)"), ARMS, "--trials=1", "--timeout=1", status=1)
    trials = package.load_results(forkwatch.folder / "results").set_index("env:ARM")
    assert trials["step:total"].dropna().to_dict() == {"old": trials["seconds"]["old"]}


def test_identical_failures_stop_early_and_lead_the_headline(forkwatch):
    summary = forkwatch.json("run", forkwatch.script("import absent"), ARMS, "--jobs=2", status=1)
    assert summary["headline"].startswith("Every trial failed: ModuleNotFoundError: No module named 'absent'.")
    assert "--with absent" in summary["headline"]
    assert "regression" not in summary["headline"]
    assert sum(cell["trials"] for cell in summary["cells"]) <= 12


@pytest.mark.parametrize(
    ("source", "advised"),
    [
        ("while True: print(1, flush=True); time.sleep(0.3)", True),
        ("while True: pass", True),
        ("print(1, flush=True); time.sleep(99)", False),
    ],
)
def test_a_job_that_is_still_at_work_is_first_told_to_wait_longer(forkwatch, source, advised):
    (hang,) = forkwatch.cell(probed(forkwatch, source), "--trials=1", "--timeout=2", "--jobs=1", status=1)["hangs"]
    assert ("a longer --timeout" in hang["explanation"].splitlines()[0]) == advised


def test_a_budget_that_ends_on_a_stuck_trial_is_not_green(forkwatch):
    (forkwatch.folder / "marks").mkdir()
    script = probed(forkwatch, "open(f'marks/{time.time()}', 'w')\nif len(os.listdir('marks')) > 5: time.sleep(99)")
    summary = forkwatch.json("run", script, "--budget=8s", "--jobs=2", "--overlap", status=3)
    assert summary["cells"][0]["hang_rate"]["count"] == 0
    assert "looked stuck" in summary["problems"][0]


def test_the_command_that_reproduces_runs_as_printed(forkwatch, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("else where") / "job.py").write_text(
        "import os, sys\nopen('seen', 'w').write(repr([sys.argv[1:], os.environ['API_KEY']]))\nsys.exit(1)"
    )
    arguments = ["--password", "hunter2", str(outside), str(forkwatch.folder / "in.txt"), "it's"]
    output = forkwatch("run", outside, "--env=API_KEY=abc123xyz", "--trials=1", "--", *arguments, status=1).stdout
    command, _, names = output.unwrapped.partition("Again: forkwatch ")[2].splitlines()[0].partition("# first set ")
    secrets = names.removesuffix(" (too private to store)").split(", ")
    assert secrets == ["API_KEY", "PASSWORD"]
    (forkwatch.folder / "seen").unlink()
    env = {"API_KEY": "abc123xyz", "PASSWORD": "hunter2"}
    assert forkwatch.execute(["sh", "-c", f"{sys.executable} -m forkwatch {command}"], env=env).returncode == 1
    arguments[3] = "./in.txt"
    assert (forkwatch.folder / "seen").read_text() == repr([arguments, "abc123xyz"])
    assert "else where" not in str(forkwatch.stored("cells.jsonl"))


def test_a_step_that_never_ends_in_a_daemon_is_not_green(forkwatch):
    script = forkwatch.script("""
        import os, threading, time, forkwatch_probe
        def connect():
            with forkwatch_probe.step("init"):
                time.sleep(100 * (len(os.listdir("seen")) % 2))
        os.mkdir(f"seen/{len(os.listdir('seen'))}")
        threading.Thread(target=connect, daemon=True).start()
        time.sleep(0.2)
    """)
    (forkwatch.folder / "seen").mkdir()
    words = ("run", script, "--trials=2", "--jobs=1")
    assert "1 of 2 trials ended while the step 'init' was still open" in forkwatch(*words, status=0).stdout
    forkwatch(*words, "--strict", status=3)
    forkwatch(*words, "--metric=step:init", status=3)

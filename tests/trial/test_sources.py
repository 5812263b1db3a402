"""Every trial of a run measures one version of the user's code."""

import signal
import sys

import pytest
from driver import PYTHON, wait_until

REPORTS = "import time, forkwatch_probe, helper\nforkwatch_probe.fact('seen', ['old', helper.AGE])\ntime.sleep(0.2)"


def start(forkwatch, *words):
    forkwatch.script("AGE = 'old'", "helper.py")
    process = forkwatch.start("run", forkwatch.script(REPORTS), "--trials=12", "--jobs=1", "--json", *words)
    wait_until(lambda: len(forkwatch.stored("trials.jsonl")) >= 3)
    return process


@pytest.mark.parametrize(("name", "in_place"), [("script.py", True), ("script.py", False), ("helper.py", True)])
def test_an_edit_reaches_no_trial(forkwatch, isolation, name, in_place):
    process, path = start(forkwatch), forkwatch.folder / name
    forkwatch.script(edited := path.read_text().replace("old", "newer"), name if in_place else "draft")
    if not in_place:  # as most editors save
        (forkwatch.folder / "draft").replace(path)
    output = process.communicate(timeout=60)[0]
    assert {(*trial["facts"]["seen"],) for trial in forkwatch.stored("trials.jsonl")} == {("old", "old")}
    assert path.read_text() == edited
    if isolation == "namespaces":
        assert process.returncode == 0 and len(forkwatch.stored("trials.jsonl")) == 13
    else:
        assert process.returncode == 3 and f"{name} was edited during the run" in output


@pytest.mark.parametrize(("name", "command"), [("worker.py", [sys.executable]), ("step.sh", ["sh"])])
def test_nor_does_an_edit_of_a_script_that_the_job_starts(forkwatch, namespaces, name, command):
    forkwatch.script("# exits well", name)
    script = forkwatch.script(
        f"import subprocess, time\nsubprocess.run({[*command, name]}, check=True)\ntime.sleep(0.2)"
    )
    process = forkwatch.start("run", script, "--trials=8", "--jobs=1")
    wait_until(lambda: len(forkwatch.stored("trials.jsonl")) >= 2)
    forkwatch.script("no_such_thing", name)
    process.communicate(timeout=60)
    assert [trial["outcome"] for trial in forkwatch.stored("trials.jsonl")] == ["ok"] * 9


def test_a_run_is_not_resumed_after_a_module_was_edited(forkwatch):
    (process := start(forkwatch)).send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    forkwatch.script("AGE = 'newer'", "helper.py")
    done = forkwatch("run", "script.py", "--trials=12", "--jobs=1", "--resume", status=2)
    assert "helper.py has been edited" in done.stderr


def test_an_install_into_the_users_environment_ends_its_cells(forkwatch):
    forkwatch.execute([sys.executable, "-m", "venv", "--without-pip", "mine"])
    process = start(forkwatch, "--python=mine/bin/python")
    (forkwatch.folder / f"mine/lib/python{PYTHON}/site-packages/demo-2.0.dist-info").mkdir()
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 3 and "packages changed during the run" in output


def test_what_the_job_itself_generates_is_no_edit(forkwatch, isolation):
    source = """
        import os, sys, time
        for name in ("generated.py", sys.argv[1]):
            with open("draft", "w") as file:
                file.write(f"now = {time.time()}")
            os.replace("draft", name)
        sys.path.append(os.environ["TMPDIR"])
        open(sys.path[-1] + "/passing.py", "w").close()
        import generated, passing
    """
    words = (forkwatch.script(source), "--trials=3", "--jobs=1", "--", forkwatch.script("", "out.toml"))
    cell = forkwatch.cell(*words, status=0)
    assert (cell["outcomes"]["ok"], cell["discarded"]) == (3, {})

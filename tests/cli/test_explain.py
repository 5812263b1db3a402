import json
import subprocess
import sys
import time

import psutil
import pytest
from driver import PROGRAMS, wait_until


@pytest.fixture
def stuck(forkwatch):
    """Starts a program outside any trial, and waits until its tree has that many processes and has come to rest."""

    def start(command, processes, **options):
        root = psutil.Process(forkwatch.spawn(command, **options).pid)
        wait_until(lambda: len(root.children(recursive=True)) >= processes - 1)
        time.sleep(0.5)
        return root

    yield start
    forkwatch.end_everything()


def test_explain_reads_a_live_tree_and_leaves_it_as_it_was(forkwatch, stuck):
    root = stuck([sys.executable, PROGRAMS / "inherited_handler.py"], 2, env={"MY_TOKEN": "hunter2hunter2"})
    report = forkwatch.json("explain", root.pid, status=0)
    assert (report["diagnosis"]["rule"], report["progress"]) == ("inherited_signal_handler", None)
    assert "hunter2" not in json.dumps(report)
    assert '"locals"' not in json.dumps(report)
    asked = forkwatch("explain", root.pid, "--locals", "--environment", status=0).stdout
    assert "MY_TOKEN=hunter2hunter2" in asked
    assert "say_goodbye: number = 15" in asked
    assert "```text" in forkwatch("explain", root.pid, "--markdown", status=0).stdout
    assert {process.status() for process in (root, *root.children())} == {"sleeping"}


def test_explain_says_when_a_tree_is_making_progress(forkwatch, stuck):
    root = stuck([sys.executable, "-uc", "import time\nwhile True: print('step'); time.sleep(0.05)"], 1)
    assert "seems to be making progress" in forkwatch("explain", root.pid, status=0).stdout


def test_explain_copes_with_500_processes_that_are_not_python(forkwatch, stuck):
    root = stuck(["sh", "-c", "for n in $(seq 500); do sleep 600 & done; wait"], 501)
    report = forkwatch.json("explain", root.pid, status=0)
    assert len(report["snapshot"]["processes"]) == 501
    assert "no process here is Python" in report["explanation"]


def test_explain_copes_with_a_tree_that_keeps_changing(forkwatch, stuck):
    root = stuck([sys.executable, PROGRAMS / "respawning.py"], 1, stderr=subprocess.DEVNULL)
    assert forkwatch.json("explain", root.pid, status=0)["chain"][0]["wait"] == "pool"

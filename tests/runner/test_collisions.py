"""Trials that overlap give no failure that running alone would not."""

import pytest
from driver import wait_until

PAUSE = "time.sleep(0.2)"
HEALTHY_ALONE = {
    "checkpoint": f"open('model.tmp', 'w').close(); {PAUSE}; os.replace('model.tmp', 'model.pkl')",
    "outside the folder": f"os.mkdir(place := os.environ['ELSEWHERE'] + '/out'); {PAUSE}; os.rmdir(place)",
    "held for long": "os.symlink('.', link := os.environ['ELSEWHERE'] + '/link'); time.sleep(0.6); os.unlink(link)",
    "a native lock": "assert not ctypes.CDLL(None).flock(os.open(__file__, os.O_RDONLY), 6); time.sleep(0.6)",
    "by a shell": "subprocess.run('mkdir out && sleep 0.2 && rmdir out', shell=True, check=True)",
    "a lock file": f"fcntl.flock(file := open('lock', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB); {PAUSE}",
    "a database": f"(db := sqlite3.connect('runs.db', timeout=0)).execute('begin exclusive'); {PAUSE}",
    "a hang": f"open('turn', 'w').write(me := str(time.time())); {PAUSE}\nwhile open('turn').read() != me: {PAUSE}",
}


@pytest.mark.parametrize("name", HEALTHY_ALONE)
def test_a_script_that_is_healthy_alone_is_healthy(forkwatch, namespaces, tmp_path_factory, name):
    script = forkwatch.script(f"import ctypes, fcntl, os, sqlite3, subprocess, time\n{HEALTHY_ALONE[name]}")
    env = {"ELSEWHERE": str(tmp_path_factory.mktemp("elsewhere"))}
    cell = forkwatch.cell(script, "--trials=6", "--jobs=2", "--timeout=3", env=env, status=0)
    assert cell["outcomes"]["ok"] == 6
    assert {discard["cause"] for discard in forkwatch.stored("discards.jsonl")} == {"collision"}


def test_so_is_a_shell_script_that_takes_a_lock(forkwatch, namespaces):
    script = forkwatch.script("#!/bin/sh\nflock -n job.sh sleep 0.2\n", "job.sh")
    assert forkwatch.cell(script, "--trials=6", "--jobs=2", status=0)["outcomes"]["ok"] == 6


def test_a_writers_own_hang_is_counted_and_its_trials_overlap_again(forkwatch, namespaces):
    script = forkwatch.script("import time\nopen('model.pkl', 'w').close()\ntime.sleep(600)")
    cell = forkwatch.cell(script, "--trials=6", "--jobs=2", "--timeout=1.5", status=1)
    assert cell["outcomes"]["hang"] == 6
    assert sum(bool(trial.get("alone")) for trial in forkwatch.stored("trials.jsonl")) <= 2


def test_logs_and_our_own_output_cost_a_hanging_script_nothing(forkwatch, namespaces):
    script = forkwatch.script("import time\nprint('started', file=open('log', 'a'), flush=True)\ntime.sleep(600)")
    with open(forkwatch.folder / "run.log", "w") as log:
        process = forkwatch.start("run", script, "--trials=4", "--jobs=2", "--timeout=1.5", stdout=log, stderr=log)
        wait_until(lambda: print("as from tee", file=log, flush=True) or process.poll() is not None)
    assert (process.returncode, forkwatch.stored("discards.jsonl")) == (1, [])

import json
import random
import signal
import sys
import time

from driver import wait_until


def test_two_waits_in_one_function_differ_and_few_accounts_are_kept(forkwatch):
    script = forkwatch.script("""
        import threading, forkwatch_probe
        disk, network = threading.Event(), threading.Event()
        if forkwatch_probe.param("on", "") == "disk":
            disk.wait()
        network.wait()
    """)
    cells = forkwatch.json("run", script, "--param=on=disk,network", "--trials=4", "--timeout=1.5", "--overlap")[
        "cells"
    ]
    assert len({hang["signature"] for cell in cells for hang in cell["hangs"]}) == 2
    assert len(forkwatch.reports()) == 6


def test_kills_at_any_moment_lose_nothing_and_leave_nothing(forkwatch, isolation):
    script = forkwatch.script("import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)")
    words, chance, kept = ("run", script, "--trials=30", "--json"), random.Random(4), []
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        process = forkwatch.start(*words, *["--resume"] * bool(kept))
        wait_until(lambda kept=kept: len(forkwatch.stored("trials.jsonl")) > len(kept))
        time.sleep(chance.random() / 5)
        process.send_signal(number)
        process.communicate(timeout=60)
        wait_until(lambda: not forkwatch.survivors())
        now = forkwatch.stored("trials.jsonl")
        assert now[: len(kept)] == kept
        kept = now
    with next(forkwatch.folder.glob("results/*/*/trials.jsonl")).open("a") as file:
        file.write('{"cell":"torn in the mid')
    assert json.loads(forkwatch(*words, "--resume", status=0).stdout)["cells"][0]["outcomes"]["ok"] == 30


def test_a_full_disk_keeps_what_was_stored(forkwatch, namespaces):
    run = f"{sys.executable} -m forkwatch run --trials=400"
    script = "mkdir results; mount -t tmpfs -o size=1m none results; head -c 1000k /dev/zero > results/filler;"
    script += f"{run} -- true; echo status $?; rm results/filler; {run} --resume -- true"
    done = forkwatch.execute(["unshare", "--mount", "--map-root-user", "sh", "-c", script])
    assert "No space left on device. The trials so far are kept" in done.stderr
    assert "status 3" in done.stdout
    assert "400 trials, all ok" in done.stdout

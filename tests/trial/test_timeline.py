"""Work, waiting and queueing in real trials, which share their one core with a busy process."""

import os
import sys

import pytest

WORK = """
import multiprocessing, os, threading, time
from forkwatch_probe import step
def work():
    end = time.thread_time() + 0.2
    while time.thread_time() < end: pass
def by(kind):
    helper = kind(target=work)
    helper.start()
    helper.join()
with step("own"): work()
with step("sleep"): time.sleep(0.2)
with step("beside"):
    (background := threading.Thread(target=work)).start()
    time.sleep(0.2)
background.join()
with step("thread"): by(threading.Thread)
with step("child"): by(multiprocessing.get_context("fork").Process)
"""


def test_queueing_is_told_from_work_and_from_waiting(forkwatch):
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); "
    busy = forkwatch.spawn([sys.executable, "-c", f"{pin}\nwhile True: pass"])
    try:
        (cell,) = forkwatch.json("run", forkwatch.script(pin + WORK), "--trials=3", "--jobs=1", status=0)["cells"]
    finally:
        busy.kill()
        busy.wait(30)
    trials = forkwatch.stored("trials.jsonl")[1:]
    for step in ("own", "thread", "child", "sleep"):
        work, queued, _ = (sorted(each)[1] for each in zip(*(trial["spent"][step] for trial in trials), strict=True))
        assert work < 0.02 if step == "sleep" else work > 0.15 and queued > 0.02
        assert cell["steps"][step]["median"] == pytest.approx(0.21, abs=0.06)
    assert cell["steps"]["beside"]["median"] > 0.18


def test_a_job_that_pins_itself_waits_for_its_own_threads(forkwatch):
    script = forkwatch.script("""
        import os, time
        from forkwatch_probe import step
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with step("both"):
            child = os.fork()
            end = time.thread_time() + 0.5
            while time.thread_time() < end: pass
            os.wait() if child else os._exit(0)
    """)
    (cell,) = forkwatch.json("run", script, "--trials=3", "--jobs=1", status=0)["cells"]
    assert cell["steps"]["both"]["median"] > 0.8  # on its one core, the two halves cannot overlap

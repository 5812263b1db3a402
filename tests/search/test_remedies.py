"""`run --remedies`, on unchanged scripts that really hang."""

import json
import signal
import sys

import pytest
from driver import PROGRAMS, wait_until
from package_index import Index

QUICK = ("--remedies", "--timeout=2", "--overlap", "--jobs=4")


FORKS_HOLDING = """
import multiprocessing, os, threading
lock = threading.Lock()
def need():
    with lock:
        pass
def work():
    if os.environ.get("FORKER_DISABLE_FORK") == "1":
        return
    with lock:
        child = multiprocessing.get_context("fork").Process(target=need)
        child.start()
    child.join()
    assert child.exitcode == 0
def elsewhere():
    return os.getenv("FORKER_PARALLELISM")
"""


def verdicts(summary):
    return {remedy["name"]: remedy["verdict"] for remedy in summary["remedies"]}


def test_a_librarys_switch_and_releases_and_a_start_method_that_it_asks_for_by_name(forkwatch):
    script = forkwatch.script("import forker\nif __name__ == '__main__':\n    forker.work()")
    with Index() as index:
        sources = {"1": "def work():\n    pass", "2": FORKS_HOLDING, "3": FORKS_HOLDING}
        index.packages = {"forker": {v: (f"2024-0{v}-01", source, []) for v, source in sources.items()}}
        words = (script, f"--python={sys.executable}", "--with=forker==2", *QUICK)
        summary = forkwatch.json("run", *words, env={"UV_DEFAULT_INDEX": index.url}, status=1)
    assert verdicts(summary) == {
        "spawn": "works",
        "forkserver": "works",
        "FORKER_DISABLE_FORK": "works",
        "FORKER_PARALLELISM": "undecided",
        "forker 1": "works",
        "forker 3": "fails",
    }
    remedies = {remedy["name"]: remedy for remedy in summary["remedies"]}
    assert "could not take effect" in remedies["FORKER_PARALLELISM"]["reason"]
    assert remedies["FORKER_DISABLE_FORK"]["how"] == "export FORKER_DISABLE_FORK=1"
    assert (remedies["spawn"]["hang_rate"]["count"], remedies["spawn"]["seconds"] > 0) == (0, True)
    assert min(remedy["cost"] for remedy in remedies.values() if remedy["verdict"] == "works") == 0
    assert not summary["findings"]
    forkwatch("report", status=0)
    # The lines cure the script when a user adds them.
    forkwatch.script(FORKS_HOLDING, "forker.py")
    fixed = forkwatch.script(f"{remedies['spawn']['how']}\n{(forkwatch.folder / script).read_text()}", "fixed.py")
    assert forkwatch.execute([sys.executable, fixed], seconds=30).returncode == 0


def test_a_handler_and_a_pool_are_cured_at_a_cost_and_spawn_breaks_a_closure(forkwatch):
    script = forkwatch.script("""
        import multiprocessing, os, signal, threading, time
        os.mkdir(f"seen/{os.urandom(8).hex()}")
        if len(os.listdir("seen")) % 5:
            signal.signal(signal.SIGTERM, lambda *_: threading.Event().wait())
        with multiprocessing.get_context("fork").Pool(1, lambda: None) as pool:
            pool.apply(int)
            pool.apply_async(time.sleep, (0.4,))
            time.sleep(0.1)
    """)
    (forkwatch.folder / "seen").mkdir()
    summary = forkwatch.json("run", script, *QUICK, status=1)
    expected = {"spawn": "breaks", "forkserver": "breaks", "default SIGTERM handler": "works"}
    assert verdicts(summary) == expected | {"close the pool first": "works"}
    assert "pickle" in summary["remedies"][0]["reason"]


def test_a_bare_fork_is_beyond_a_start_method_and_that_is_no_failure(forkwatch):
    script = forkwatch.script("import os, threading\nos.wait() if os.fork() else threading.Event().wait()")
    output = forkwatch("run", script, *QUICK, status=1).stdout
    assert output.count("it could not take effect") == 2
    assert "fails" not in output


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [("pass", 3, "nothing to remedy"), ("import time; time.sleep(600)", 1, "no remedy that works on an unchanged")],
)
def test_with_nothing_to_try_it_says_what_to_do(forkwatch, source, status, words):
    assert words in forkwatch("run", forkwatch.script(source), *QUICK, status=status).stdout


def test_without_the_option_a_remedy_is_untested_and_with_it_ctrl_c_loses_nothing(forkwatch):
    words = ("run", PROGRAMS / "lock_at_fork.py", "--start-method=fork")
    output = forkwatch(*words, *QUICK[1:], "--trials=1", status=1).stdout
    assert "(untested)." in output and "lock_at_fork.py --remedies" in output
    process = forkwatch.start(*words, *QUICK, "--json")
    wait_until(lambda: any("how" in cell for cell in forkwatch.stored("cells.jsonl")), 60)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert verdicts(json.loads(forkwatch(*words, *QUICK, "--json", status=1).stdout))["spawn"] == "works"
    assert len(list(forkwatch.folder.glob("results/*/*"))) == 2

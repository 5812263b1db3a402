import pytest
from driver import ON_LOOPBACK, PROGRAMS


@pytest.mark.parametrize("sharing", [["--network", "host"], []])
def test_trials_that_could_collide_run_one_at_a_time(forkwatch, namespaces, sharing):
    script = forkwatch.script("""
        import socket, time
        server = socket.create_server(("127.0.0.1", 29500))
        time.sleep(0.4)
    """)
    env = {} if sharing else {"FORKWATCH_ISOLATION": "subreaper"}
    forkwatch("run", script, "--trials=3", "--jobs=4", *sharing, prefix=ON_LOOPBACK, env=env, status=0)
    assert [trial.get("alone") for trial in forkwatch.stored("trials.jsonl")] == [True] * 4


def test_slow_scripts_are_parked_and_stay_healthy(forkwatch):
    script = forkwatch.script("import time; time.sleep(2)")
    cell = forkwatch.cell(script, "--trials=12", "--jobs=2", "--overlap", "--timeout=20", status=0)
    assert cell["outcomes"]["ok"] == 12
    starts = sorted(trial["started"] for trial in forkwatch.stored("trials.jsonl"))
    assert any(later - earlier < 2 for earlier, later in zip(starts, starts[2:], strict=False))


def test_one_job_means_no_overlap_at_all(forkwatch):
    forkwatch("run", PROGRAMS / "own_deadlock.py", "--trials=2", "--jobs=1", "--timeout=0.7", status=1)
    assert all(trial["alone"] for trial in forkwatch.stored("trials.jsonl"))

"""One trial: its outcome, its containment, and the probe."""

import json
import os
import signal
import sys

import pytest
from driver import ON_LOOPBACK, PROGRAMS, wait_until

ONCE = ("--trials", "1")


@pytest.mark.parametrize(
    ("source", "outcome", "status"),
    [
        ("print('fine')", "ok", 0),
        ("raise SystemExit(3)", "error", 1),
        ("import os; os.abort()", "crash", 1),
        ("import time; time.sleep(600)", "hang", 1),
    ],
)
def test_the_four_outcomes(forkwatch, isolation, source, outcome, status):
    cell = forkwatch.cell(forkwatch.script(source), *ONCE, "--timeout", "1.5", status=status)
    assert cell["outcomes"] == {"ok": 0, "hang": 0, "error": 0, "crash": 0} | {outcome: 1}
    assert cell["isolation"] == isolation
    assert ("total" in cell["steps"]) == (outcome == "ok")


def test_nothing_survives_a_hang_that_fights_back(forkwatch, isolation):
    script = forkwatch.script("""
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.setsid()
        if os.fork() == 0:
            os.setsid()
            if os.fork():
                os._exit(0)
            time.sleep(600)
        while True:
            os.write(1, b"\\xff" * 5000 + b"\\n")
    """)
    assert forkwatch.cell(script, *ONCE, "--timeout", "1")["outcomes"]["hang"] == 1
    assert not forkwatch.survivors()
    assert max(path.stat().st_size for path in forkwatch.folder.glob("results/**/*.json")) < 100_000


def test_nothing_survives_a_script_that_kills_its_parent(forkwatch):
    script = forkwatch.script("import os, time; os.kill(os.getppid(), 9); time.sleep(600)")
    cell = forkwatch.cell(script, *ONCE, env={"FORKWATCH_ISOLATION": "subreaper"}, status=3)
    assert (cell["status"], cell["trials"]) == ("unavailable", 0)
    assert not forkwatch.survivors()


def test_leftovers_are_recorded_and_ended(forkwatch, isolation):
    script = forkwatch.script("import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)")
    cell = forkwatch.cell(script, *ONCE, status=0)
    assert cell["leftovers"] == ["sleep"]
    assert not forkwatch.survivors()


def test_a_trial_has_a_machine_of_its_own(forkwatch, namespaces):
    script = forkwatch.script("""
        import os, signal, socket, sys, tempfile
        from forkwatch_probe import fact
        for folder in ("/dev/shm", tempfile.gettempdir()):
            open(os.path.join(folder, "left-by-a-trial"), "x").close()
        fact("seen", {
            "interfaces": [name for _, name in socket.if_nameindex() if name.startswith(("lo", "e"))],
            "processes": sum(name.isdigit() for name in os.listdir("/proc")),
            "first": os.getpid() == 1,
            "uid": os.getuid(),
            "stdin": sys.stdin.read(),
            "blocked": len(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "folder": os.path.exists("script.py"),
            "bytecode": not sys.dont_write_bytecode,
        })
    """)
    cell = forkwatch.cell(
        script,
        "--trials=2",
        status=0,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]),
    )
    assert cell["facts"]["seen"] == {
        "interfaces": ["lo"],
        "processes": 2,
        "first": False,
        "uid": os.getuid(),
        "stdin": "",
        "blocked": 0,
        "folder": True,
        "bytecode": True,
    }
    assert not os.path.exists("/dev/shm/left-by-a-trial")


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


def test_a_step_has_its_own_deadline_in_any_process(forkwatch):
    script = forkwatch.script("""
        import os, time
        from forkwatch_probe import step
        if os.fork() == 0:
            with step("nap", deadline=0.3):
                time.sleep(600)
        os.wait()
    """)
    assert forkwatch.cell(script, *ONCE, "--timeout", "600")["outcomes"]["hang"] == 1
    assert {trial["step"] for trial in forkwatch.stored("trials.jsonl")} == {"nap"}


def test_the_open_step_of_a_killed_process_is_no_hang(forkwatch, isolation):
    script = forkwatch.script("""
        import os, time
        from forkwatch_probe import step
        if os.fork() == 0:
            with step("cut short", deadline=0.2):
                os._exit(0)
        os.wait()
        time.sleep(0.6)
    """)
    assert forkwatch.cell(script, *ONCE, status=0)["steps"].keys() == {"total"}


def test_the_probe_carries_parameters_facts_and_first_calls(forkwatch):
    script = forkwatch.script("""
        import os, time
        from forkwatch_probe import fact, param, step
        fact("said", [param("word", "none"), param("other", "default"), 1.5, None, 'é"\\n'])
        fact("when", time.time())
        for pause in (0.2, 0):
            with step("call"):
                time.sleep(pause)
        open(os.environ["FORKWATCH_EVENTS"], "a").write('junk\\n{"event": "end"}\\n[]\\n')
    """)
    cell = forkwatch.cell(script, "--param", "word=hi", *ONCE, status=0)
    assert cell["facts"]["said"] == ["hi", "default", 1.5, None, 'é"\n']
    assert list(cell["unstable_facts"]) == ["when"]
    assert cell["steps"]["call"]["median"] >= 0.2


def test_a_skipped_cell_gives_its_reason_and_fails_only_when_strict(forkwatch):
    script = forkwatch.script("from forkwatch_probe import skip\nskip('no accelerator')")
    cell = forkwatch.cell(script, status=0)
    assert (cell["status"], cell["reason"], cell["trials"]) == ("skipped", "no accelerator", 0)
    forkwatch("run", script, "--strict", status=3)


def test_the_start_method_is_a_default_that_a_script_can_overrule(forkwatch):
    script = forkwatch.script("""
        import multiprocessing as mp, sys
        if __name__ == "__main__":
            if sys.argv[1:]:
                mp.set_start_method(sys.argv[1])
            child = mp.Process(target=int)
            child.start()
            child.join()
    """)
    cells = forkwatch.json("run", script, *ONCE, "--start-method=fork,spawn,forkserver", status=0)["cells"]
    assert [cell["start_methods_used"] for cell in cells] == [["fork"], ["spawn"], ["forkserver"]]
    assert forkwatch.cell(script, *ONCE, "--start-method=spawn", "--", "fork")["start_methods_used"] == ["fork"]


def test_an_existing_sitecustomize_still_runs(forkwatch):
    forkwatch.script("MINE = True", "sitecustomize.py")
    script = forkwatch.script("import sys; assert sys.modules['sitecustomize'].MINE")
    forkwatch("run", script, *ONCE, env={"PYTHONPATH": str(forkwatch.folder)}, status=0)


def test_a_private_home_gets_only_the_allow_list(forkwatch):
    script = forkwatch.script("""
        # /// script
        # [tool.forkwatch]
        # private-home = true
        # ///
        import os
        assert "MY_SETTING" not in os.environ and os.environ["CUDA_VISIBLE_DEVICES"] == "3"
        assert os.listdir(os.environ["HOME"]) == ["ray_bootstrap_config.yaml"]
    """)
    forkwatch("run", script, *ONCE, env={"MY_SETTING": "1", "CUDA_VISIBLE_DEVICES": "3"}, status=0)


def test_the_command_that_reproduces_names_the_interpreter_as_it_was_given(forkwatch):
    script = forkwatch.script("raise SystemExit(1)")
    forkwatch.execute([sys.executable, "-m", "venv", "--without-pip", "env"])
    for given in ([], ["--python", "env/bin/python"]):
        assert (
            f"Again: {' '.join(['forkwatch run', script, *given])}\n" in forkwatch("run", script, *ONCE, *given).stdout
        )


def test_a_command_runs_in_the_environment(forkwatch):
    cell = forkwatch.cell(*ONCE, "--with=demo==1.0", "--", "python", "-c", "import demo", status=0)
    assert cell["packages"] == {"demo": "1.0"}
    assert "no command 'no-such-tool'" in forkwatch.cell("--", "no-such-tool", status=3)["reason"]


def test_slow_scripts_are_parked_and_stay_healthy(forkwatch):
    script = forkwatch.script("import time; time.sleep(2)")
    cell = forkwatch.cell(script, "--trials=12", "--jobs=2", "--overlap", "--timeout=20", status=0)
    assert cell["outcomes"]["ok"] == 12
    starts = sorted(trial["started"] for trial in forkwatch.stored("trials.jsonl"))
    assert any(later - earlier < 2 for earlier, later in zip(starts, starts[2:], strict=False))


def test_one_job_means_no_overlap_at_all(forkwatch):
    forkwatch("run", PROGRAMS / "own_deadlock.py", "--trials=2", "--jobs=1", "--timeout=0.7", status=1)
    assert all(trial["alone"] for trial in forkwatch.stored("trials.jsonl"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_finished_trials_and_resume_finishes(forkwatch, number):
    words = ("run", forkwatch.script("import time; time.sleep(0.05)"), "--trials=40", "--json")
    process = forkwatch.start(*words, start_new_session=True)
    wait_until(lambda: len(forkwatch.stored("trials.jsonl")) > 4)
    os.killpg(process.pid, number)
    summary = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, summary["complete"]) == (130, False)
    assert 2 <= summary["cells"][0]["trials"] == summary["cells"][0]["outcomes"]["ok"] < 40
    resumed = json.loads(forkwatch(*words, "--resume", status=0).stdout)
    assert (resumed["run"], resumed["cells"][0]["trials"]) == (summary["run"], 40)
    assert sorted(trial["number"] for trial in forkwatch.stored("trials.jsonl")) == list(range(41))

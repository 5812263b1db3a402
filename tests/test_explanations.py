"""Runs programs that really hang, and checks their explanations and signatures."""

import ctypes.util
import json
import subprocess
import sys
import time

import psutil
import pytest
from driver import PROGRAMS, wait_until

from forkwatch.model.evidence import Fork, Frame, Process, Rendezvous, Snapshot, Thread
from forkwatch.reading.stacks import NoStacks, Stack, shared_stack
from forkwatch.report.explanations.reports import explain_hang
from forkwatch.snapshot.frames import native_name

# program and arguments: the rule that fits (None where any rule would be wrong), and words that must appear
HANGS = {
    "inherited_handler.py": ("inherited_signal_handler", "SIGTERM handler that it inherited"),
    "lock_at_fork.py": ("lock_held_at_fork", "forked from 2 threads"),
    "lost_executor.py": ("lost_python_thread", "ask"),
    "openmp.py": ("lost_native_pool", "libgomp"),
    "full_queue.py": ("nobody_reads", "a cycle"),
    "unread_output.py": ("nobody_reads", "child head waits to write to a full pipe"),
    "inherited_pipe.py": ("pipe_never_ends", "sleep, which outlived"),
    "forgotten_end.py": ("pipe_never_ends", "the reader itself"),
    "dead_worker.py": ("worker_died", "every worker is idle"),
    "respawning.py": ("endless_respawning", "device is busy"),
    "unpicklable_error.py": ("result_thread_died", "TypeError"),
    "no_main_guard.py": ("missing_main_guard", "__main__"),
    "stuck_at_exit.py": ("wait_during_exit", "listen"),
    "file_lock.py poll": ("polling_for_a_lock", "model.lock"),
    "file_lock.py": ("file_lock_cycle", "model.lock"),
    "locked_database.py": ("polling_for_a_lock", "runs.db"),
    "locked_database.py elsewhere": (None, "sleeps and wakes"),
    "failed_producer.py": ("worker_died", "ValueError: bad shard"),
    "idle_loop.py": ("tasks_wait_for_each_other", "idle_loop.py:5 consume"),
    "named_pipe.py": (None, "named_pipe.py:6"),
    "own_deadlock.py": ("lock_taken_twice", "twice"),
    "busy_worker.py": (None, "crunch"),
    "both_listen.py": ("waiting_for_each_other", "a cycle"),
}


def reports(forkwatch):
    return [json.loads(path.read_text()) for path in sorted(forkwatch.folder.glob("results/*/*/evidence/*.json"))]


def test_each_fault_has_its_own_explanation_and_one_signature(forkwatch):
    hangs = {name: HANGS[name] for name in HANGS if name != "openmp.py" or ctypes.util.find_library("gomp")}
    blocks = [
        f'[default.b{number}]\nscenario = "{PROGRAMS / name.split()[0]}"\nargs = {name.split()[1:]}\n'
        'start-method = "fork"\ntrials = 2\ntimeout = 3\noverlap = true\n'
        for number, name in enumerate(hangs)
    ]
    forkwatch.script("\n".join(blocks), "forkwatch.toml")
    cells = forkwatch.json("matrix", "--jobs=3")["cells"]
    rules = {report["signature"]: report.get("diagnosis", {}).get("rule") for report in reports(forkwatch)}
    for (name, (rule, words)), cell in zip(hangs.items(), cells, strict=True):
        assert [hang["count"] for hang in cell["hangs"]] == [2], (name, cell["hangs"])
        (hang,) = cell["hangs"]
        if rule == "lost_native_pool" and "ptrace is refused" in hang["explanation"]:
            rule, words = None, "native frames"  # only they show a pool, and no other cause may be guessed
        assert rules[hang["signature"]] == rule, (name, hang["explanation"])
        assert words in hang["explanation"], (name, hang["explanation"])
    assert len({cell["hangs"][0]["signature"] for cell in cells}) == len(cells)


def test_a_signature_survives_names_lines_and_start_methods(forkwatch):
    source = (PROGRAMS / "busy_worker.py").read_text()
    moved = forkwatch.script("\n\n\n" + source, "another name.py")
    options = ("--trials=1", "--timeout=3", "--overlap")
    first = forkwatch.cell(PROGRAMS / "busy_worker.py", *options, "--start-method=fork")
    second = forkwatch.cell(moved, *options, "--start-method=spawn")
    assert first["hangs"][0]["signature"] == second["hangs"][0]["signature"]
    assert first["hangs"][0]["kind"] == "blocked"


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
    assert len(reports(forkwatch)) == 6


def test_each_cell_cites_its_own_lines_and_stacks_are_printed_on_request(forkwatch):
    script = forkwatch.script("""
        import threading, forkwatch_probe
        def listen():
            threading.Event().wait()
        exec("\\n" * int(forkwatch_probe.param("line", "")) + "listen()")
    """)
    words = ("run", script, "--param=line=10,20,30", "--trials=3", "--timeout=1.5", "--overlap", "--stacks", "--json")
    done = forkwatch(*words, status=1)
    assert len({hang["signature"] for cell in json.loads(done.stdout)["cells"] for hang in cell["hangs"]}) == 1
    assert all(f"<string>:{line} <module>" in done.stderr for line in (11, 21, 31))


def test_the_audit_names_threads_handlers_and_the_call_site(forkwatch):
    forkwatch("run", PROGRAMS / "inherited_handler.py", "--trials=1", "--timeout=1.5", "--overlap")
    ((fork,),) = [audit["forks"] for audit in forkwatch.stored("audits.jsonl")]
    assert (fork["site"][0], fork["threads"], fork["others"][0][2]) == ("inherited_handler.py", 2, "serve")
    assert fork["handlers"]["SIGTERM"][2] == "say_goodbye"


def test_a_trial_has_the_audit_of_a_warm_up_that_is_still_running(forkwatch):
    script = forkwatch.script("""
        import os, signal, time
        from forkwatch_probe import step
        signal.signal(signal.SIGTERM, lambda *_: None)
        child = os.fork() or time.sleep(600)
        if "FORKWATCH_AUDIT" in os.environ:
            time.sleep(6)
        else:
            with step("wait", deadline=1.5):
                os.waitpid(child, 0)
    """)
    forkwatch("run", script, "--trials=1", "--jobs=2", "--overlap", "--metric=hang_rate", status=1)
    (report,) = reports(forkwatch)
    assert "SIGTERM" in report["snapshot"]["audit"][0]["handlers"]


def test_errors_and_crashes_are_grouped_by_cause_and_frame(forkwatch):
    script = forkwatch.script("""
        import ctypes, os, forkwatch_probe
        def load():
            raise OSError(f"cannot read /data/{os.urandom(8).hex()}/shard at {os.urandom(2)[0]}")
        def save():
            raise OSError("cannot write")
        def peek():
            ctypes.string_at(0)
        globals()[forkwatch_probe.param("call", "")]()
    """)
    cells = forkwatch.json("run", script, "--param=call=load,save,peek", "--trials=2", status=1)["cells"]
    failures = [failure for cell in cells for failure in cell["failures"]]
    assert len({failure["signature"] for failure in failures}) == len(failures) == 3
    assert cells[0]["facts"]["error"] == "OSError: cannot read PATH at N"
    assert failures[2]["title"] == "killed by SIGSEGV"
    assert "peek" in failures[2]["explanation"]


def test_a_stack_too_deep_for_py_spy_comes_from_faulthandler(forkwatch):
    script = forkwatch.script("""
        import sys, time
        sys.setrecursionlimit(20_000)
        def descend(depth):
            return descend(depth - 1) if depth else time.sleep(600)
        descend(10_000)
    """)
    (hang,) = forkwatch.cell(script, "--trials=1", "--timeout=1.5", "--overlap")["hangs"]
    assert "descend" in hang["explanation"]
    assert "faulthandler" in hang["explanation"]


@pytest.mark.parametrize(
    ("ranks", "words"),
    [([(0, "port 1"), (1, "port 2")], "rank 1 uses port 2"), ([(0, "port 1"), (2, "")], "not there: rank 1")],
)
def test_ranks_that_never_meet_are_named(ranks, words):
    def explained(ranks):
        frames = [Frame("torch/distributed/distributed_c10d.py", 1, "init_process_group", "package")]
        processes = [
            Process(pid=n + 5, parent=1, name="python", threads=[Thread(tid=n + 5, frames=frames)]) for n, _ in ranks
        ]
        return explain_hang(Snapshot(processes=processes, ranks=[Rendezvous(n + 5, n, 3, at) for n, at in ranks]))

    assert words in explained(ranks).explanation
    assert explained([(n, "port 1") for n in range(3)]).diagnosis is None


@pytest.mark.parametrize(
    ("native", "rule"),
    [
        ([("libc.so.6", "pthread_mutex_lock"), ("libopenblas.so", "dgemm_thread_nn")], "lock_held_at_fork"),
        (
            [("libc.so.6", "syscall"), ("_engine.so", "rayon_core::latch::LockLatch::wait_and_reset")],
            "lost_native_pool",
        ),
    ],
)
def test_a_native_librarys_lock_is_told_from_its_pool(native, rule):
    site, other = (Frame("job.py", line, name, "script") for line, name in ((9, "main"), (4, "multiply")))
    frames = [Frame(library, 0, name, "native") for library, name in native]
    waiting = Thread(tid=2, syscall="wait4", frames=[site])
    blocked = Thread(tid=5, syscall="futex", frames=[site], native=frames)
    processes = [
        Process(pid=2, inner_pid=2, parent=1, name="python", python=True, threads=[waiting]),
        Process(pid=5, inner_pid=5, parent=2, name="python", python=True, forked=True, threads=[blocked]),
    ]
    snapshot = Snapshot(processes=processes, forks=[Fork(pid=2, site=site, threads=3, others=[other])])
    assert explain_hang(snapshot).diagnosis.rule == rule


def test_a_signature_survives_a_new_private_helper():
    def signature(*functions):
        frames = [Frame(f"library/{name}.py", 1, name, "package") for name in functions]
        process = Process(pid=2, parent=1, name="python", threads=[Thread(tid=2, syscall="futex", frames=frames)])
        return explain_hang(Snapshot(processes=[process])).signature

    assert signature("backward", "fit") == signature("_run_engine", "backward", "fit")
    assert len({signature(name, "_loop", "fit") for name in ("backward", "_load", "_save", "__exit__")}) == 4


@pytest.mark.parametrize("position", range(3))
def test_a_truncated_sample_does_not_hide_where_a_thread_loops(position):
    samples = [["select", "wait", "loop", "run"], ["close", "loop", "run"]]
    samples.insert(position, ["__exit__"])
    stack = shared_stack([Stack(1, frames=[Frame("a.py", 1, name, "script") for name in sample]) for sample in samples])
    assert [frame.function for frame in stack.frames] == ["loop", "run"]


@pytest.mark.parametrize(
    ("state", "with_location", "without"),
    [
        ({"syscall": "futex"}, "is blocked in fit", "is blocked"),
        ({"cpu": 1.0}, "is running, in fit", "is running"),
        ({"syscall": "wait4"}, "waits for its child to exit", "waits for its child to exit"),
    ],
)
def test_a_title_leads_into_a_location_only_if_there_is_one(state, with_location, without):
    def report(*frames):
        process = Process(pid=2, parent=1, name="python", threads=[Thread(tid=2, frames=list(frames), **state)])
        return explain_hang(Snapshot(processes=[process]))

    assert report(Frame("job.py", 1, "fit", "script")).title == f"the main process {with_location}"
    assert report().title == report().explanation == f"the main process {without}"


def test_missing_stacks_keep_the_problem_apart_from_the_remedy():
    failure = NoStacks("it failed (a; b)", "try again")
    assert (failure.problem, failure.remedy) == ("it failed (a; b)", "try again")
    assert str(failure) == "it failed (a; b); try again"
    assert str(NoStacks("it failed")) == "it failed"


def test_rust_symbols_are_made_readable():
    mangled = "_RNvMs3_NtCs7q0g3jU0gIq_10rayon_core5latchNtB5_9LockLatch14wait_and_reset"
    assert native_name(mangled) == "rayon_core::latch::LockLatch::wait_and_reset"
    assert [native_name(name) for name in ("_R", "dgemm_2x2")] == ["_R", "dgemm_2x2"]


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

"""Machines that refuse things, and machines that fail. No fault of theirs or ours may become a hang."""

import base64
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from driver import ON_LOOPBACK, PROGRAMS, wait_until
from package_index import Index

from forkwatch.model.planning import Block, Scenario
from forkwatch.runner.measuring import measure_blocks
from forkwatch.runner.session import Options
from forkwatch.runner.slots import Slots
from forkwatch.trial import execute
from forkwatch.trial.resources import usable_cores, usable_memory

STUCK = (PROGRAMS / "inherited_handler.py", "--trials=1", "--timeout=2", "--jobs=1")


def refusing(what):
    return [sys.executable, PROGRAMS / "refusing.py", what]


def after_mounting(commands):
    return ["unshare", "--mount", "--map-root-user", "sh", "-c", f'{commands} && exec "$@"', "sh"]


def test_where_namespaces_are_refused_trials_run_and_the_report_says_so(forkwatch):
    done = forkwatch("run", *STUCK, prefix=refusing("namespaces"), status=1)
    assert "Namespaces are not in use" in done.stderr
    assert "SIGTERM handler that it inherited" in done.stdout
    assert "without namespaces" in done.stdout


def test_where_ptrace_is_refused_the_hang_keeps_its_signature(forkwatch):
    # Only a process with CAP_SYS_PTRACE may read one that is not dumpable.
    source = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n" + STUCK[0].read_text()
    prefix = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"] * (os.geteuid() == 0)
    (usual,) = forkwatch.cell(*STUCK)["hangs"]
    (blind,) = forkwatch.cell(forkwatch.script(source), *STUCK[1:], prefix=[*prefix, *refusing("namespaces")])["hangs"]
    assert blind["signature"] == usual["signature"]
    assert "ptrace is refused" in blind["explanation"]
    assert "faulthandler" in blind["explanation"]


def test_a_read_only_home_a_tiny_shm_and_an_awkward_path(forkwatch, namespaces, uses_demo):
    (folder := forkwatch.folder / "mes données é").mkdir()
    (forkwatch.folder / "script.py").rename(folder / "script.py")
    (forkwatch.folder / "home").mkdir()
    env = {"HOME": str(forkwatch.folder / "home"), "TMPDIR": str(folder), "LC_ALL": "C"}
    env |= dict.fromkeys(["FORKWATCH_CACHE", "UV_CACHE_DIR", "XDG_CACHE_HOME"])
    prefix = after_mounting("mount -t tmpfs -o ro none $HOME && mount -t tmpfs -o size=64k none /dev/shm")
    forkwatch("run", *uses_demo, "--with=demo==1.0", "--trials=1", cwd=folder, env=env, prefix=prefix, status=0)
    assert list(folder.glob("forkwatch-*/environments/*/bin"))


def test_a_private_index_a_broken_download_and_then_no_network(forkwatch, namespaces, uses_demo):
    with Index() as index:
        index.authorization = "Basic " + base64.b64encode(b"me:s3cr3tpass").decode()
        forkwatch.variables |= {"UV_DEFAULT_INDEX": index.url.replace("//", "//me:s3cr3tpass@"), "UV_HTTP_RETRIES": "0"}
        forkwatch.variables |= {
            "FORKWATCH_CACHE": str(forkwatch.folder / "c"),
            "UV_CACHE_DIR": str(forkwatch.folder / "uv"),
        }
        words = (*uses_demo, "--with=demo==1.0", "--trials=1")
        index.break_downloads = True
        assert forkwatch.cell(*words, status=3)["status"] == "unavailable"
        index.break_downloads = False
        forkwatch("run", *words, status=0)
        (marker,) = forkwatch.folder.glob("c/environments/*/forkwatch-lock.txt")
        marker.unlink()  # as a kill in the middle of a build leaves it
        next(marker.parent.glob("lib/*/*/demo.py")).unlink()
        forkwatch("run", *words, status=0)
    forkwatch("run", *words, prefix=ON_LOOPBACK, status=0)
    stored = "".join(path.read_text() for path in forkwatch.folder.glob("results/**/*.*") if path.is_file())
    assert "s3cr3tpass" not in stored
    assert str(index.server_port) + "/" not in stored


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


def test_a_suspended_machine_makes_no_hang(forkwatch):
    script = forkwatch.script("import time\nfor _ in range(10): time.sleep(0.1)")
    process = forkwatch.start("run", script, "--trials=1", "--jobs=1", "--timeout=2.5", "--json")
    wait_until(lambda: forkwatch.stored("trials.jsonl"))
    time.sleep(0.4)
    everything = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for action, pause in ((psutil.Process.suspend, 3), (psutil.Process.resume, 0)):
        for each in everything:
            action(each)
        time.sleep(pause)
    output, errors = process.communicate(timeout=60)
    assert json.loads(output)["cells"][0]["outcomes"]["ok"] == 1
    assert "stood still" in errors


def test_a_trial_that_fails_while_the_kernel_kills_for_memory_is_not_counted(tmp_path, monkeypatch):
    # Really exhausting the machine's memory is not a test's to do, so only the kernel's counter is replaced.
    monkeypatch.setattr(execute, "oom_kills", lambda: int((tmp_path / "killed").exists()))
    monkeypatch.setenv("FORKWATCH_CACHE", str(tmp_path / "cache"))
    once = f"[ $FORKWATCH_AUDIT ] || [ -e {tmp_path}/killed ] || {{ touch {tmp_path}/killed; kill -9 $$; }}"
    block = Block(scenario=Scenario(name="sh"), args=("sh", "-c", once), trials=2)
    (cell,) = measure_blocks("run", [block], Options(results=tmp_path / "results", jobs=1)).cells
    assert (tmp_path / "killed").exists()
    assert cell.outcomes == {"ok": 2, "hang": 0, "error": 0, "crash": 0}
    (trials,) = tmp_path.glob("results/*/*/trials.jsonl")
    assert '"discarded":["crash"]' in trials.read_text()
    assert list(cell.discarded.values()) == [1]


@pytest.mark.parametrize(
    ("runaway", "limit"),
    [
        ("hoard = [b'x' * 2**20 for _ in range(400)]", "over 200 MB of memory"),
        ("[os.posix_spawn('/bin/sleep', ['sleep', '60'], {}) for _ in range(1100)]", "over 1000 processes"),
    ],
)
def test_a_runaway_is_stopped_and_the_next_trial_is_unharmed(forkwatch, runaway, limit):
    script = forkwatch.script(
        f"import os, time\nif 'FORKWATCH_AUDIT' in os.environ:\n    {runaway}\n    time.sleep(60)"
    )
    forkwatch("run", script, "--trials=1", "--jobs=1", f"--memory-limit={200 if 'MB' in limit else 2000}", status=0)
    assert [(t["outcome"], t.get("limit")) for t in forkwatch.stored("trials.jsonl")] == [
        ("crash", limit),
        ("ok", None),
    ]


CROWD = """
import os, time
from forkwatch_probe import step
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
if "FORKWATCH_AUDIT" in os.environ:
    open("{0}", "w").write(str(time.time() + 9))
    time.sleep(1)
else:
    time.sleep(max(0, float(open("{0}").read()) - time.time()))
    with step("work", deadline=5):
        end = time.process_time() + 0.6
        while time.process_time() < end: pass
"""


@pytest.mark.parametrize("guarded", [True, False])
def test_parked_trials_that_wake_together_make_hangs_only_without_the_guard(tmp_path, monkeypatch, guarded):
    monkeypatch.setenv("FORKWATCH_CACHE", str(tmp_path / "cache"))
    if not guarded:
        monkeypatch.setattr(Slots, "lost_to_crowding", lambda *_: 0.0)
    (script := tmp_path / "crowd.py").write_text(CROWD.format(tmp_path / "alarm"))
    block = Block(scenario=Scenario(name="crowd", path=str(script)), trials=24, overlap=True)
    (cell,) = measure_blocks("run", [block], Options(results=tmp_path / "results", jobs=2)).cells
    was_crowded = any("crowded" in reason for reason in cell.discarded)  # a busy machine may cause other discards
    assert (cell.outcomes["hang"] > 0, was_crowded) == (not guarded, guarded)


def test_a_containers_limits_are_respected(tmp_path):
    controllers = {line.split(":")[1] for line in Path("/proc/self/cgroup").read_text().splitlines()}
    for folder in (tmp_path / name for name in controllers):
        folder.mkdir(exist_ok=True)
        (folder / "cpu.max").write_text("50000 100000")
        (folder / "memory.max").write_text(str(2**28))
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 2**28)
    assert usable_cores(tmp_path / "nothing") == len(os.sched_getaffinity(0))


def test_the_hosts_own_name_is_loopback_in_a_trial(forkwatch, namespaces):
    forkwatch.script("127.0.0.1 localhost\n192.0.2.7 node7.cluster.invalid node7\n192.0.2.8 other", "hosts")
    script = forkwatch.script("""
        import socket
        server = socket.create_server(("", 0))
        for name in (socket.gethostname(), socket.getfqdn(), "node7.cluster.invalid"):
            socket.create_connection((name, server.getsockname()[1]), 2)
        assert socket.gethostbyname("other") == "192.0.2.8"
    """)
    name = f"{sys.executable} -c 'import socket; socket.sethostname(\"node7\")'"
    unshare, *rest = after_mounting(f"mount --bind hosts /etc/hosts && {name}")
    prefix = [unshare, "--uts", "--net", *rest]
    forkwatch("run", script, "--trials=1", prefix=prefix, status=0)


def test_pages_that_forked_children_share_are_counted_once(forkwatch):
    script = forkwatch.script("""
        import os, time
        hoard = b"x" * 200 * 2**20
        for _ in range(6):
            if os.fork() == 0:
                break
        time.sleep(1.5)
    """)
    assert forkwatch.cell(script, "--trials=1", "--memory-limit=600", status=0)["warm_up"] == "ok"

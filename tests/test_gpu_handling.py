"""How GPUs are handled, against stand-ins for NVIDIA's programs and driver. Nothing here measures a GPU."""

import os
import shutil
import sys

import pytest

from forkwatch.plan.scenarios import BUILT_IN, built_in_names, read_script
from forkwatch.store.machine import visible_gpus

DRIVER = """
#include <stdlib.h>
#include <unistd.h>
int cuInit(int flags) { return 0; }
int cuDeviceGet(int *device, int number) { *device = number; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return device == 1 && !access(getenv("BROKEN"), F_OK); }
"""
CONTROL = """#!/bin/sh
if [ "$1" = -d ]; then command=start; else read command; fi
echo "$CUDA_MPS_PIPE_DIRECTORY $command" >> "$HEARD"
echo "$command: $CUDA_VISIBLE_DEVICES" >> devices
# The real one does not quit while a client lives.
[ "$command" = quit ] && [ -e rank ] && while grep -qs ') S' /proc/$(cat rank)/stat; do sleep 0.1; done
case $command in get_server_list) echo 70;; get_client_list*) echo $CLIENTS;; esac
"""


def install(forkwatch, name, text):
    forkwatch.script(text, name)
    (forkwatch.folder / name).chmod(0o755)
    forkwatch.variables["PATH"] = f"{forkwatch.folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("dataloader --param=collate=cuda", "needs a GPU"),
        ("process_group --param=backend=nccl", "needs two GPUs"),
        ("mps_rank_leaves", "only with --allow-mps"),
        ("mps_rank_leaves --allow-mps", "needs two GPUs"),
    ],
)
def test_without_a_gpu_cells_are_skipped_before_anything_is_built(forkwatch, words, reason):
    cell = forkwatch.cell(*words.split(), f"--python={sys.executable}", env={"CUDA_VISIBLE_DEVICES": ""}, status=0)
    assert (cell["status"], cell["lock"]) == ("skipped", None)
    assert reason in cell["reason"]


def test_no_matrix_holds_a_scenario_that_can_wedge_a_gpu(forkwatch):
    listed = forkwatch.json("list", status=0)
    assert [scenario["name"] for scenario in listed["scenarios"]] == built_in_names()
    dangerous = [name for name in built_in_names() if "mps" in read_script(BUILT_IN / f"{name}.py", name).traits.needs]
    assert dangerous == ["mps_rank_leaves"]
    assert "mps_rank_leaves" not in (BUILT_IN.parents[2] / "forkwatch.toml").read_text()


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")
def test_an_unhealthy_device_stops_every_further_gpu_trial(forkwatch):
    install(forkwatch, "nvidia-smi", "#!/bin/sh\necho Stand-in; echo Stand-in")
    forkwatch.execute(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", forkwatch.script(DRIVER, "driver.c")])
    source = (
        "# /// script\n# [tool.forkwatch]\n# check-devices = true\n# ///\nimport os\nopen(os.environ['BROKEN'], 'w')"
    )
    env = {
        "LD_LIBRARY_PATH": str(forkwatch.folder),
        "BROKEN": str(forkwatch.folder / "broken"),
        "CUDA_VISIBLE_DEVICES": None,
    }
    cells = forkwatch.json("run", forkwatch.script(source), "--param=a=1,2", env=env, status=3)["cells"]
    assert all("GPU 1 made no context after a trial" in cell["reason"] for cell in cells)
    assert [trial["facts"]["devices_healthy_after"] for trial in forkwatch.stored("trials.jsonl")] == [False]
    assert "before a trial" in forkwatch.cell("script.py", env=env, status=3)["reason"]


@pytest.mark.parametrize("clients", ["4242", "17"])
def test_the_mps_daemon_is_private_checked_and_told_before_its_clients_end(forkwatch, clients):
    install(forkwatch, "nvidia-cuda-mps-control", CONTROL)
    code = "from forkwatch.scenarios.mps_rank_leaves import *\nwith private_daemon('.'):\n    require_served(4242)"
    env = {"HEARD": str(forkwatch.folder / "heard"), "CLIENTS": clients, "CUDA_MPS_PIPE_DIRECTORY": "/someone/elses"}
    done = forkwatch.execute([sys.executable, "-c", code], env=env)
    folders, commands = zip(
        *(line.split(" ", 1) for line in (forkwatch.folder / "heard").read_text().splitlines()), strict=True
    )
    assert len(set(folders)) == 1
    assert (forkwatch.folder / folders[0]).is_dir()
    assert (commands[0], *commands[-2:]) == ("start", f"terminate_client 70 {clients}", "quit")
    assert ("not clients of the private MPS daemon" in done.stderr) == (clients != "4242")


def test_the_mps_daemon_has_its_own_devices_and_quits_beside_a_stalled_rank(forkwatch):
    install(forkwatch, "nvidia-cuda-mps-control", CONTROL)
    code = """
        from forkwatch.scenarios.mps_rank_leaves import *
        with private_daemon("."):
            (rank := multiprocessing.Process(target=time.sleep, args=(600,), daemon=True)).start()
            open("rank", "w").write(str(rank.pid))
            print(os.environ.get("CUDA_VISIBLE_DEVICES"))
    """
    done = forkwatch.execute(
        [sys.executable, forkwatch.script(code)], env={"HEARD": "heard", "CUDA_VISIBLE_DEVICES": "2,3"}
    )
    assert (done.returncode, done.stdout) == (0, "None\n")
    assert (forkwatch.folder / "devices").read_text().startswith("start: 2,3\n")


NVIDIA_SMI = """#!/bin/sh
if [ "$1" = -L ]; then
  echo "GPU 0: First (UUID: GPU-aa11-0)"; echo "GPU 1: Second (UUID: GPU-bb22-0)"
  echo "  MIG 1g.5gb Device 0: (UUID: MIG-cc33)"
else echo First; echo Second; fi
"""


@pytest.mark.parametrize(
    ("chosen", "gpus"),
    [
        ("", []),
        ("-1", []),
        ("1", ["Second"]),
        ("1,-1,0", ["Second"]),
        ("7", []),
        ("GPU-bb22,GPU-aa11-0", ["Second", "First"]),
        ("GPU-ff", []),
        ("MIG-cc33", ["Second MIG"]),
        ("MIG-GPU-bb22-0/1/0", ["Second MIG"]),
    ],
)
def test_visible_devices_are_read_as_cuda_reads_them(forkwatch, monkeypatch, chosen, gpus):
    install(forkwatch, "nvidia-smi", NVIDIA_SMI)
    monkeypatch.setenv("PATH", forkwatch.variables["PATH"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert list(visible_gpus.__wrapped__()) == gpus


@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")
@pytest.mark.parametrize(
    ("loads", "words", "alone"), [(True, [], True), (True, ["--overlap"], False), (False, [], False)]
)
def test_a_script_that_loads_the_driver_does_not_overlap_unless_asked(forkwatch, namespaces, loads, words, alone):
    install(forkwatch, "nvidia-smi", NVIDIA_SMI)
    forkwatch.execute(["cc", "-shared", "-fPIC", "-o", "libcuda.so.1", forkwatch.script(DRIVER, "driver.c")])
    script = forkwatch.script(f"import ctypes, time\nif {loads}: ctypes.CDLL('./libcuda.so.1')\ntime.sleep(1)")
    forkwatch("run", script, "--trials=3", "--jobs=2", *words, env={"CUDA_VISIBLE_DEVICES": "0"}, status=0)
    assert all(trial.get("alone") for trial in forkwatch.stored("trials.jsonl")) == alone

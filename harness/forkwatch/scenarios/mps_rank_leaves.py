# /// script
# dependencies = ["torch"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate", "fact:*"]
# max-trials = 3
# timeout = 240
# private-home = true
# check-devices = true
# needs = ["mps", "two-gpus"]
#
# [tool.forkwatch.params]
# how = ["exit", "kill", "stall"]
# ///
"""rank_leaves on NCCL, under a private MPS daemon. It can wedge a GPU, and has never run on real hardware."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from forkwatch_probe import fact, skip

CONTROL = "nvidia-cuda-mps-control"
NEW_CONTEXT = "import ctypes as c, sys; d = c.CDLL('libcuda.so.1'); sys.exit(d.cuInit(0) or d.{})"
CHECKS: list[subprocess.Popen[bytes]] = []


def tell(command: str) -> list[str]:
    """The variables name our own pipe folder, so no other daemon can hear this."""
    return subprocess.run([CONTROL], input=command + "\n", capture_output=True, text=True, timeout=20).stdout.split()


def clients() -> dict[int, int]:
    """The server of each client process."""
    servers = [server for server in tell("get_server_list") if server.isdigit()]
    return {int(pid): int(server) for server in servers for pid in tell(f"get_client_list {server}") if pid.isdigit()}


def end_clients() -> None:
    """Killing a client that has work outstanding can wedge the server, so the server is asked first.

    That ends only a client's contexts. The daemon does not quit until the process has gone too.
    """
    for client, server in clients().items():
        tell(f"terminate_client {server} {client}")
    for rank in multiprocessing.active_children():
        rank.kill()
    for check in CHECKS:
        check.kill()


@contextlib.contextmanager
def private_daemon(folder: str) -> Iterator[None]:
    if not shutil.which(CONTROL):
        skip(f"{CONTROL} is not installed")
    for name in ("PIPE", "LOG"):
        os.environ[f"CUDA_MPS_{name}_DIRECTORY"] = tempfile.mkdtemp(dir=folder)
    subprocess.run([CONTROL, "-d"], stdin=subprocess.DEVNULL, timeout=20, check=True)
    # The server numbers the daemon's devices from 0 again, so the same list would mean others to a client.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        yield
    finally:
        try:
            end_clients()
        finally:
            tell("quit")


def require_served(pid: int) -> None:
    """A client that cannot reach the daemon runs without MPS, and says nothing."""
    if pid not in clients():
        skip("the ranks are not clients of the private MPS daemon, so this would not measure MPS")


def makes_a_context(device: int) -> bool:
    code = NEW_CONTEXT.format(f"cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), {device})")
    CHECKS.append(subprocess.Popen([sys.executable, "-c", code]))
    try:
        return CHECKS[-1].wait(10) == 0
    except subprocess.TimeoutExpired:
        return False  # left alive: it is ended through the daemon, with the other clients


if __name__ == "__main__":
    train = importlib.import_module("rank_leaves").train  # the script beside this one
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder, private_daemon(folder):
        # The backward step gets no deadline: at one, the harness would kill the ranks before the daemon is told.
        barrier = context.Barrier(3)
        ranks = [context.Process(target=train, args=(n, folder, "nccl", barrier, None), daemon=True) for n in (0, 1)]
        for rank in ranks:
            rank.start()
        barrier.wait(60)
        give_up = time.monotonic() + 60
        while barrier.n_waiting < 2 and time.monotonic() < give_up:  # until both have done their forward pass
            time.sleep(0.1)
        require_served(ranks[0].pid or 0)
        barrier.wait(10)
        ranks[0].join(10)
        fact("contexts_under_mps_after", [makes_a_context(device) for device in (0, 1)])

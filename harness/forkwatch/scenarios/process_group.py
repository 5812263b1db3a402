# /// script
# dependencies = ["torch"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate", "step:init", "fact:*"]
# margin = 0.5
# timeout = 120
# private-home = true
#
# [tool.forkwatch.params]
# world_size = ["2", "3", "4", "8"]
# order = ["master_first", "master_last"]
# skew = ["0.1", "0", "1", "3", "12"]
# init = ["tcp", "env", "file"]
# fault = ["none", "own_port", "missing_rank"]
# library_timeout = ["default", "3"]
# backend = ["gloo", "nccl"]
#
# [tool.forkwatch.when."backend=nccl"]
# needs = ["two-gpus"]
# ///
"""Times init_process_group, from the last rank's arrival through the first all-reduce."""

from __future__ import annotations

import datetime
import multiprocessing.connection
import os
import socket
import sys
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist

from forkwatch_probe import fact, param, skip, step

WORLD_SIZE, SKEW = int(param("world_size", "2")), float(param("skew", "0.1"))
BACKEND, INIT, FAULT = param("backend", "gloo"), param("init", "tcp"), param("fault", "none")
TIMEOUT = param("library_timeout", "default")


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def join_group(rank: int, port: int, folder: str) -> None:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    method = {"tcp": f"tcp://127.0.0.1:{port}", "env": "env://", "file": f"file://{folder}/store"}[INIT]
    limit = {} if TIMEOUT == "default" else {"timeout": datetime.timedelta(seconds=float(TIMEOUT))}
    dist.init_process_group(BACKEND, init_method=method, rank=rank, world_size=WORLD_SIZE, **limit)
    # Newer releases return before every rank has connected, so only a collective shows that the group works.
    dist.all_reduce(torch.ones(1, device=f"cuda:{rank}" if BACKEND == "nccl" else "cpu"))


def run_rank(rank: int, port: int, folder: str, ready: Any) -> None:
    late = (rank == 0) == (param("order", "master_first") == "master_last")
    if BACKEND == "nccl" and torch.cuda.device_count() < WORLD_SIZE:
        skip(f"NCCL needs a GPU for each of the {WORLD_SIZE} ranks")
    ready.wait()  # every import is over, so the order of arrival is ours to choose
    time.sleep(SKEW if late else 0)
    try:
        with step("init" if late else "wait", deadline=15 + (0 if late else SKEW)):
            join_group(rank, free_port() if FAULT == "own_port" else port, folder)
    except (RuntimeError, OSError) as error:
        if not any(word in str(error).lower() for word in ("timeout", "timed out")):
            raise
        fact("library_timeout_fired", True)
    ready.wait()  # a rank that left now would break the others' connections


if __name__ == "__main__":
    if FAULT == "own_port" and INIT == "file":
        skip("file:// has no ports")
    if FAULT != "none" or TIMEOUT != "default":
        fact("library_timeout_fired", False)
    present = WORLD_SIZE - (FAULT == "missing_rank")
    with tempfile.TemporaryDirectory() as folder:
        shared = (free_port(), folder, multiprocessing.Barrier(present))
        ranks = [multiprocessing.Process(target=run_rank, args=(rank, *shared), daemon=True) for rank in range(present)]
        for process in ranks:
            process.start()
        while any(process.is_alive() for process in ranks) and not any(process.exitcode for process in ranks):
            multiprocessing.connection.wait([process.sentinel for process in ranks if process.is_alive()], 1)
    sys.exit(any(process.exitcode for process in ranks))

# /// script
# dependencies = ["torch"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate", "fact:*"]
# margin = 0.5
# timeout = 120
# private-home = true
# check-devices = true
#
# [tool.forkwatch.params]
# how = ["exit", "kill", "stall"]
# backend = ["gloo", "nccl"]
# library_timeout = ["default", "3"]
#
# [tool.forkwatch.when."backend=nccl"]
# needs = ["two-gpus"]
# ///
"""One of two ranks leaves after the forward pass. Does the other's backward pass raise or hang, and how soon?"""

from __future__ import annotations

import datetime
import multiprocessing
import os
import signal
import sys
import tempfile
from typing import Any

from forkwatch_probe import fact, param, step


def train(rank: int, folder: str, backend: str, barrier: Any, deadline: float | None) -> None:
    import torch
    import torch.distributed as dist

    timeout, device = param("library_timeout", "default"), f"cuda:{rank}" if backend == "nccl" else "cpu"
    if timeout != "default":
        os.environ["NCCL_BLOCKING_WAIT"] = os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
    limit = {} if timeout == "default" else {"timeout": datetime.timedelta(seconds=float(timeout))}
    barrier.wait()  # a short timeout must not fire while the other rank still imports torch
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=rank, world_size=2, **limit)
    if backend == "nccl":
        torch.cuda.set_device(device)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).to(device))
    loss = model(torch.ones(8, device=device)).sum()
    barrier.wait()
    if rank == 1:
        leave(param("how", "exit"))
    fact("survivor", "hangs")  # unless it lives to say otherwise
    with step("backward", deadline=deadline):
        try:
            loss.backward()
            next(model.parameters()).grad.sum().item()  # NCCL only queues its work
            fact("survivor", "finishes")
        except RuntimeError:
            fact("survivor", "raises")
    os._exit(0)  # tearing down a broken group is another question


def leave(how: str) -> None:
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    while how == "stall":
        signal.pause()
    sys.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shared = (folder, param("backend", "gloo"), multiprocessing.Barrier(2), 10)
        survivor, leaver = (multiprocessing.Process(target=train, args=(rank, *shared)) for rank in (0, 1))
        survivor.start()
        leaver.start()
        survivor.join()
        leaver.kill()
    sys.exit(survivor.exitcode)

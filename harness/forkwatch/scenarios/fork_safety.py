# /// script
# dependencies = ["torch"]
#
# [tool.forkwatch]
# metrics = ["fact:*"]
# max-trials = 2
# private-home = true
# uses-gpu = true
# overlap = true
#
# [tool.forkwatch.params]
# call = ["import_torch", "import_lightning", "is_available", "device_count", "seed", "trainer", "tensor"]
#
# [tool.forkwatch.when]
# "call=import_lightning" = { dependencies = ["pytorch-lightning", "setuptools"] }
# "call=trainer" = { dependencies = ["pytorch-lightning", "setuptools"] }
# "call=tensor" = { needs = ["gpu"] }
# ///
"""Makes one innocent-looking call, forks, and sees what the child gets when it uses CUDA."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing
import re
import sys
from typing import Any

import torch

from forkwatch_probe import fact, fork_poisoned, param, step

# Where mpi4py is installed, Trainer() starts MPI to look for a cluster, and that can abort on loopback alone.
sys.modules["mpi4py"] = None  # type: ignore[assignment]


def lightning() -> Any:
    return importlib.import_module(
        "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
    )


def use_cuda() -> None:
    try:
        torch.zeros(1, device="cuda").item()
    except (RuntimeError, AssertionError) as error:
        if "forked subprocess" in str(error):
            fact("child", "helpful error")
        elif re.search("no NVIDIA driver|No CUDA GPUs|not compiled with CUDA", str(error)):
            fact("child", "no GPU here")
        else:
            fact("child", "cryptic error: " + re.sub(r"/\S+|\d+", "…", str(error).strip().splitlines()[0]))
    else:
        fact("child", "works")


CALLS = {
    "import_torch": lambda: None,
    "import_lightning": lightning,
    "is_available": torch.cuda.is_available,
    "device_count": torch.cuda.device_count,
    "seed": lambda: torch.manual_seed(0),
    "trainer": lambda: lightning().Trainer(),
    "tensor": lambda: torch.zeros(1, device="cuda"),
}

if __name__ == "__main__":
    CALLS[param("call", "import_torch")]()
    fact("poisons_fork", fork_poisoned())
    fact("child", "hangs")  # unless it lives to say otherwise
    child = multiprocessing.get_context("fork").Process(target=use_cuda)
    with step("fork", deadline=20):
        child.start()
        child.join()
    if child.exitcode:
        fact("child", "crashes")
    sys.exit(child.exitcode)

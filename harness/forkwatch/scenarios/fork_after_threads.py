# /// script
# dependencies = ["torch"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate"]
# margin = 0.5
# private-home = true
# overlap = true
#
# [tool.forkwatch.params]
# threads = ["2", "1", "4"]
# ///
"""Starts torch's OpenMP pool in the parent, then does the same sum in a child."""

from __future__ import annotations

import multiprocessing
import sys

import torch

from forkwatch_probe import param, step


def add_up() -> None:
    torch.set_num_threads(int(param("threads", "2")))
    with step("sum", deadline=5):
        assert torch.ones(2**20).mul(2).sum().item() == 2**21


if __name__ == "__main__":
    add_up()
    child = multiprocessing.Process(target=add_up)
    with step("child"):
        child.start()
        child.join()
    sys.exit(child.exitcode)

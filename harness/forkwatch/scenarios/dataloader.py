# /// script
# dependencies = ["torch"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate", "step:first_batch", "step:shutdown", "fact:*"]
# margin = 0.5
# timeout = 120
# private-home = true
#
# [tool.forkwatch.params]
# workers = ["2", "0", "1", "4", "8"]
# collate = ["plain", "cuda"]
#
# [tool.forkwatch.when."collate=cuda"]
# needs = ["gpu"]
# ///
"""Times a DataLoader to its first batch and to its shutdown, with a collate_fn that may touch CUDA."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch.utils.data import DataLoader

from forkwatch_probe import fact, param, step

DEVICE = "cuda" if param("collate", "plain") == "cuda" else "cpu"


def collate(items: list[int]) -> Any:
    return torch.tensor(items, device=DEVICE).cpu()


if __name__ == "__main__":
    if DEVICE == "cuda":
        torch.zeros(1, device=DEVICE)  # the model goes to the GPU first, as in any training script
    loader = DataLoader(range(64), batch_size=4, num_workers=int(param("workers", "2")), collate_fn=collate)
    try:
        with step("first_batch", deadline=60):
            batches = iter(loader)
            next(batches)
        fact("worker", "works")
    except RuntimeError as error:
        if "CUDA" not in str(error):
            raise
        fact("worker", "helpful error" if "forked subprocess" in str(error) else "cryptic error")
        sys.exit()
    for _ in range(len(loader) - 1):
        next(batches)
    # Running off the end is what stops the workers; dropping the iterator leaves that to the garbage collector.
    with step("shutdown", deadline=45):
        next(batches, None)

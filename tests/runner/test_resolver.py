import sys

import pytest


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

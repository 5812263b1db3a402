"""Evidence for many ranks: 16 real ones, and the reports of 1,024 generated ones merged."""

import subprocess
import sys
import time
from pathlib import Path

import msgspec

from bench.evidence import gaps
from bench.running import measure, scratch
from forkwatch.model.evidence import Frame, Process, Snapshot, Thread

GLOO = """
import torch, torch.distributed as dist
from forkwatch_probe import step
dist.init_process_group("gloo")
with step("work", deadline=3):
    if dist.get_rank() == 5:
        dist.barrier()
    dist.all_reduce(torch.ones(1), group=None)
"""


def generated_node(node: int, nodes: int, odd: int, per_node: int = 8) -> Snapshot:
    """Returns a made-up node of a job in which one rank waits in a barrier, and the others in all_reduce."""
    processes = [Process(pid=100, parent=1, inner_pid=100, name="sh")]
    for rank in range(node * per_node, (node + 1) * per_node):
        own = [(80, "main")] if rank == odd else [(41, "log_metrics"), (77, "main")]
        frames = [
            Frame("torch/distributed/distributed_c10d.py", 9, "barrier" if rank == odd else "all_reduce", "package"),
            *(Frame("train.py", line, function, "script") for line, function in own),
        ]
        pid = 101 + rank % per_node
        threads = [Thread(tid=pid, syscall="futex", waits_on=("futex:private",), frames=frames)]
        threads += [Thread(tid=pid * 100 + number, syscall="futex") for number in range(20)]
        processes.append(Process(pid=pid, parent=100, inner_pid=pid, name="python", python=True, threads=threads))
        processes[-1].rank, processes[-1].world_size = rank, nodes * per_node
    return Snapshot(processes=processes)


def write_nodes(folder: Path, nodes: int, odd: int) -> list[str]:
    for node in range(nodes):
        (folder / f"{node}.json").write_bytes(msgspec.json.encode({"snapshot": generated_node(node, nodes, odd)}))
    return [str(folder / f"{node}.json") for node in range(nodes)]


def main() -> None:
    with scratch(gloo=GLOO) as folder:
        options = ("--python=3.9", "--with=torch==1.12.1", "--trials=4", "--jobs=1", "--json")
        summary = measure(folder, "run", *options, "--", "torchrun", "--nproc_per_node=16", "gloo.py").summary
        print(f"16 gloo ranks: {gaps(folder)}\n{summary['cells'][0]['hangs'][0]['explanation']}", flush=True)
    with scratch() as folder:
        command = [sys.executable, "-m", "forkwatch", "explain", *write_nodes(folder, 128, odd=517)]
        began = time.monotonic()
        text = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
        print(f"1,024 generated ranks in 128 files: {time.monotonic() - began:.2f} s\n{text}")

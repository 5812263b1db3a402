"""Measures what `watch` adds to a job, beside the bare command."""

import contextlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

import psutil

from bench.running import CONTAINED, FORKWATCH, scratch
from forkwatch.environments.building import build
from forkwatch.environments.cache import Cache
from forkwatch.environments.resolving import resolve
from forkwatch.model.planning import Recipe

_PAIRS = 3
_WATCH = [*FORKWATCH, "watch", "--timeout=1h", "--silence=10m"]
_TRAINING = """
import torch, torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
dist.init_process_group("gloo")
data = TensorDataset(torch.randn(8192, 256), torch.randint(10, (8192,)))
loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data), num_workers=2)
layers = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
model = torch.nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(30):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    print(epoch, loss.item(), flush=True)
"""
_FORKS = "import os, sys\nfor _ in range(int(sys.argv[1])):\n    os.waitpid(os.fork() or os._exit(0), 0)"


def _python_with(version: str, *requirements: str, as_of: str) -> str:
    cache = Cache()
    return build(cache, resolve(cache, Recipe(python=version, requirements=requirements, as_of=as_of))).executable


def _timed(command: list[str], folder: Path) -> tuple[float, float]:
    """Returns the wall time and the CPU time of a command, whose output goes to a pipe as it does in CI."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    variables["GLOO_SOCKET_IFNAME"] = "lo"
    subprocess.run(command, cwd=folder, env=variables, capture_output=True, timeout=1800, check=True)
    return time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def _compare(command: list[str], watch: list[str], folder: Path, after_each: Callable[[], None] = lambda: None) -> None:
    # The shell stays as the namespace's first process, so that the job is an ordinary one in both arms.
    contained = [*CONTAINED, "sh", "-c", '"$@"; exit $?', "sh"]
    times: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    for pair in range(_PAIRS):
        for is_watched in (False, True) if pair % 2 else (True, False):  # so that a drift favours neither
            times[is_watched].append(_timed([*contained, *([*watch, "--"] if is_watched else []), *command], folder))
            after_each()
    for position, what in enumerate(("wall", "CPU")):
        bare, watched = ([each[position] for each in times[arm]] for arm in (False, True))
        ranges = (f"{median(arm):.1f} s ({min(arm):.1f} to {max(arm):.1f})" for arm in (bare, watched))
        print("{} time: bare {}, watched {}; {:+.1%}".format(what, *ranges, median(watched) / median(bare) - 1))


def suite() -> None:
    python = _python_with(
        "3.11", "joblib==1.5.2", "numpy", "pytest", "pytest-asyncio", "threadpoolctl", as_of="2025-10-01"
    )
    outcomes = set()
    with scratch() as folder:

        def note_outcomes() -> None:
            cases = ElementTree.parse(folder / "report.xml").iter("testcase")
            outcomes.add(frozenset((case.get("classname"), case.get("name"), *(p.tag for p in case)) for case in cases))

        command = [python, "-m", "pytest", "--junitxml=report.xml", "--pyargs", "joblib.test.test_parallel"]
        _compare(command, [*_WATCH, "--test-timeout=5m"], folder, note_outcomes)
    verdict = "the same" if len(outcomes) == 1 else "DIFFERENT"
    print(f"{len(outcomes.pop())} tests, with {verdict} outcomes each time")


def training() -> None:
    python = _python_with("3.9", "torch==1.12.1", "numpy", as_of="2022-11-02")
    with scratch(train=_TRAINING) as folder:
        _compare([python, "-m", "torch.distributed.run", "--nproc_per_node=2", "train.py"], _WATCH, folder)


def _peak_megabytes(command: list[str]) -> tuple[float, float]:
    """Returns the most memory that the watcher or its copier of output had, and the most disk that its files took."""
    memory = disk = 0
    with scratch() as folder:
        variables = os.environ | {"TMPDIR": str(folder)}
        process = psutil.Popen([*_WATCH, "--", *command], stdout=subprocess.DEVNULL, env=variables)
        give_up = time.monotonic() + 1800
        while process.poll() is None and time.monotonic() < give_up:
            with contextlib.suppress(psutil.Error, OSError):
                # A look at the job is a process of its own, which is short-lived and does not grow with the job's age.
                lasting = [each for each in process.children() if each.create_time() < process.create_time() + 1]
                memory = max(memory, *(each.memory_info().rss for each in (process, *lasting)))
                disk = max(disk, sum(512 * file.stat().st_blocks for file in folder.glob("*/*")))
            time.sleep(0.02)
    return memory / 1e6, disk / 1e6


def own_cost() -> None:
    with scratch() as folder:
        nothing = [sys.executable, "-c", "pass"]
        bare, watched = (median(_timed(c, folder)[0] for _ in range(21)) for c in (nothing, [*_WATCH, "--", *nothing]))
    print(f"start-up and exit: {watched - bare:.2f} s added")
    for size in ("1GB", "10GB"):
        print(f"{size} of output: {_peak_megabytes(['head', '-c', size, '/dev/zero'])[0]:.1f} MB of memory", flush=True)
    for count in (10_000, 100_000):
        memory, disk = _peak_megabytes([sys.executable, "-c", _FORKS, str(count)])
        print(f"{count:,} forks: {memory:.1f} MB of memory, {disk:.1f} MB of disk", flush=True)

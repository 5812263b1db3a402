"""Measures what `watch` adds to a job, beside the bare command."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from xml.etree import ElementTree

import psutil

from bench.running import CONTAINED, FORKWATCH, scratch
from forkwatch.environments.building import build
from forkwatch.environments.cache import Cache
from forkwatch.environments.resolving import resolve
from forkwatch.model.planning import Recipe

_PAIRS = 4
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
_EVERY_SECOND_TEST = "def pytest_collection_modifyitems(items):\n    del items[1::2]"  # about a minute of them
_FORKS = "import os, sys\nfor _ in range(int(sys.argv[1])):\n    os.waitpid(os.fork() or os._exit(0), 0)"


def _python_with(version: str, *requirements: str, as_of: str) -> str:
    cache = Cache()
    return build(cache, resolve(cache, Recipe(python=version, requirements=requirements, as_of=as_of))).executable


def _timed(command: list[str], folder: Path) -> float:
    """Returns the wall time of a command, whose output goes to a pipe as it does in CI."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    variables["GLOO_SOCKET_IFNAME"] = "lo"
    variables["PYTHONHASHSEED"] = "0"  # joblib takes some tests' order from a set, and both arms must run the same half
    began = time.monotonic()
    subprocess.run(command, cwd=folder, env=variables, capture_output=True, timeout=1800, check=True)
    return time.monotonic() - began


def _report(method: str, pairs: list[list[float]]) -> None:
    bare, watched = (mean(arm) for arm in zip(*pairs, strict=True))
    each = ", ".join(f"{second / first - 1:+.1%}" for first, second in pairs)
    print(f"{method}: bare {bare:.1f} s, watched {watched:.1f} s; {watched / bare - 1:+.1%} ({each})", flush=True)


def _compare(
    command: list[str], watch: list[str], files: dict[str, str], after_each: Callable[[Path], None] = lambda _: None
) -> None:
    """Times the command bare and watched: in turn on the whole machine, then at the same time on one core each.

    A shared machine's speed drifts by more than `watch` adds. Side by side, both arms meet the same drift, and all of
    the watcher's work is taken from its job's core.
    """
    # The shell stays as the namespace's first process, so that the job is an ordinary one in both arms.
    contained = [*CONTAINED, "sh", "-c", '"$@"; exit $?', "sh"]
    arms = [[*contained, *command], [*contained, *watch, "--", *command]]

    def run(command: list[str]) -> float:
        with scratch(**files) as folder:
            seconds = _timed(command, folder)
            after_each(folder)
            return seconds

    # The arms swap their order, or their cores, from one pair to the next.
    orders = [(-1) ** pair for pair in range(_PAIRS)]
    _report("in turn", [[*map(run, arms[::order])][::order] for order in orders])
    cores = sorted(os.sched_getaffinity(0))[:2]
    pinned = [
        [["taskset", "-c", str(core), *arm] for core, arm in zip(cores[::order], arms, strict=True)] for order in orders
    ]
    with ThreadPoolExecutor(2) as pool:
        _report("side by side", [[*pool.map(run, pair)] for pair in pinned])


def suite() -> None:
    python = _python_with(
        "3.11", "joblib==1.5.2", "numpy", "pytest", "pytest-asyncio", "threadpoolctl", as_of="2025-10-01"
    )
    reports = []

    def note_outcomes(folder: Path) -> None:
        cases = ElementTree.parse(folder / "report.xml").iter("testcase")
        reports.append({(case.get("classname"), case.get("name"), *(part.tag for part in case)) for case in cases})

    command = [python, "-m", "pytest", "-p", "half", "--junitxml=report.xml", "--pyargs", "joblib.test.test_parallel"]
    _compare(command, [*_WATCH, "--test-timeout=5m"], {"half": _EVERY_SECOND_TEST}, note_outcomes)
    is_same = reports[::2] == reports[1::2]
    print(f"{len(reports[0])} tests, with {'the same' if is_same else 'DIFFERENT'} outcomes in each pair")


def training() -> None:
    python = _python_with("3.9", "torch==1.12.1", "numpy", as_of="2022-11-02")
    # By default torchrun looks at its workers every 5 s, which would round each time up to the next look.
    torchrun = [python, "-m", "torch.distributed.run", "--nproc_per_node=2", "--monitor_interval=0.05"]
    _compare([*torchrun, "train.py"], _WATCH, {"train": _TRAINING})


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
        for seconds in (0, 0.1, 1):  # the watcher does some of its starting while the job runs
            job = [sys.executable, "-c", f"import time; time.sleep({seconds})"]
            added = [_timed([*_WATCH, "--", *job], folder) - _timed(job, folder) for _ in range(15)]
            print(f"start-up and exit, for a job of {seconds} s: {median(added):.2f} s added", flush=True)
    for size in ("1GB", "10GB"):
        print(f"{size} of output: {_peak_megabytes(['head', '-c', size, '/dev/zero'])[0]:.1f} MB of memory", flush=True)
    for count in (10_000, 100_000):
        memory, disk = _peak_megabytes([sys.executable, "-c", _FORKS, str(count)])
        print(f"{count:,} forks: {memory:.1f} MB of memory, {disk:.1f} MB of disk", flush=True)

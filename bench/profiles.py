"""Is the path of `forkwatch profile` true, and what does taking it add to start-up?"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.running import FORKWATCH, measure, scratch
from forkwatch.model.summary import Ratio
from forkwatch.report.phrases import ratio_text

_DELAYS = Path(__file__).parents[1] / "tests/programs/delays.py"
_NAMES = ("parent", "slow_task", "thread", "child", "quick_task", "background")
_COSTS = (
    ("one process", "forkwatch", "--budget=3m"),
    ("one process", "py-spy", "--trials=6"),
    ("one process", "viztracer", "--trials=6"),
    ("two ranks", "forkwatch", "--budget=15m"),
)
_JOB = """
import torch
from torch.utils.data import DataLoader

if __name__ == "__main__":
    model = torch.nn.Linear(4, 1)
    if torch.distributed.is_torchelastic_launched():
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    for batch in DataLoader(torch.ones(8, 4), num_workers=1, multiprocessing_context="spawn"):
        model(batch).sum().backward()
        print("first step", flush=True)
        break
"""
# Times one start-up, from the launch to the job's line. What a tool does after that delays nobody.
_LAUNCH = f"""
import os, signal, subprocess, sys
from forkwatch_probe import param, step

# On one core, all of a tool's work counts, and the two arms can be timed side by side.
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
tools = os.path.dirname(sys.executable)
prefix = {{
    "bare": [sys.executable],
    "forkwatch": [*{FORKWATCH!r}, "profile", "--until=first step", "--", sys.executable],
    "py-spy": [f"{{tools}}/py-spy", "record", "--subprocesses", "--output=/dev/null", "--", sys.executable],
    "viztracer": [f"{{tools}}/viztracer", "--quiet", "--output_file", os.environ["HOME"] + "/trace.json"],
}}[param("tool", "bare")]
variables = {{name: value for name, value in os.environ.items() if not name.startswith(("FORKWATCH_", "PYTHONPATH"))}}
variables["FORKWATCH_CACHE"] = os.path.abspath("cache")
launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2"] if sys.argv[1] == "two ranks" else []
with step("start-up"):
    words = [*prefix, *launcher, "job.py"]
    job = subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, start_new_session=True)
    assert any(b"first step" in line for line in job.stdout)
os.killpg(job.pid, signal.SIGKILL)
"""


def _seconds(command: list[str], without: str = "") -> float:
    began, delays = time.monotonic(), ",".join(each for each in _NAMES if each != without)
    subprocess.run(command, env=os.environ | {"DELAYS": delays}, check=True, capture_output=True, timeout=60)
    return time.monotonic() - began


def truth() -> None:
    command, lines = [sys.executable, str(_DELAYS), "spawn"], _DELAYS.read_text().splitlines()
    with scratch() as folder:
        measure(folder, "profile", "--json=profile.json", "--", *command)
        path = json.loads((folder / "profile.json").read_text())["critical_path"]
    for name in _NAMES:
        (line,) = (number for number, text in enumerate(lines, 1) if text.endswith(f"# {name}"))
        said = sum(each["lead"] or each["seconds"] for each in path if each["where"].startswith(f"delays.py:{line} "))
        saved = statistics.median(_seconds(command) - _seconds(command, name) for _ in range(3))
        print(f"{name}: the profile said {said:.2f} s, and removing it saved {saved:.2f} s", flush=True)


def cost() -> None:
    stack = ["--python=3.11", "--with=torch", "--with=py-spy", "--with=viztracer", "--timeout=300"]
    stack.append("--overlap")  # the arms share only the folder of the probe, which they just read
    for job, tool, limit in _COSTS:
        with scratch(job=_JOB, launch=_LAUNCH) as folder:
            words = ["run", "launch.py", *stack, f"--param=tool=bare,{tool}", "--metric=step:start-up", limit, "--json"]
            (found,) = measure(folder, *words, "--", job).summary["comparisons"]
        bare = found["arms"][0]["timing"]
        print(
            f"{tool}, {job}: {ratio_text(Ratio(**found['ratio']))}, {found['verdict']}; "
            f"{bare['trials']} pairs {found['method']}, {bare['median']:.2f} s bare. {found['why_in_turn'] or ''}",
            flush=True,
        )

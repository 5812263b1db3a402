"""Measures the time to a verdict, against a parallel loop of `timeout 60 python repro.py`, 20 times a version."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from bench.running import CONTAINED, Measured, measure, scratch, stored_trials
from forkwatch.environments.building import build
from forkwatch.environments.cache import Cache
from forkwatch.environments.resolving import resolve
from forkwatch.model.planning import Recipe
from forkwatch.plan.scenarios import BUILT_IN, read_script
from forkwatch.trial.resources import usable_cores
from forkwatch.trial.variables import STAY_ON_LOOPBACK

TRIALS, DEADLINE = 20, 60
# A fork while the lock is held deadlocks the child. A coin toss picks exactly one of every two launches to do so. The
# shell loop's time is nearly all hangs, so with independent tosses its luck would move the ratio more than anything
# that forkwatch does.
COIN = """
import os, random, threading
guard = threading.Lock()
if int(os.environ["HOLD"]):
    with open("launches", "ab", buffering=0) as launches:
        launches.write(b".")
        couple, second = divmod(launches.tell() - 1, 2)
    if random.Random(couple).getrandbits(1) == second:
        guard.acquire()
if os.fork() == 0:
    with guard:
        os._exit(0)
os.wait()
"""
# The same fault as a real race, whose rate can change with the machine's load.
RACE = """
import os, random, threading, time
guard = threading.Lock()
def work():
    while True:
        with guard:
            time.sleep(0.005 * int(os.environ["HOLD"]))
        time.sleep(0.005)
if int(os.environ["HOLD"]):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.01 + random.random() * 0.0103)
if os.fork() == 0:
    with guard:
        os._exit(0)
os.wait()
"""
SLOW = (
    "import sys, time\ntime.sleep(3)\nend = time.process_time() + "
    "float(sys.argv[1])\nwhile time.process_time() < end: pass"
)


def _run_shell_loop(folder: Path, commands: list[list[str]]) -> tuple[float, list[int]]:
    """Runs each command TRIALS times under `timeout`. Returns the seconds taken, and the hangs of each command."""
    lines = [
        f"{shlex.join([*CONTAINED, 'timeout', '-k', '1', str(DEADLINE), *command])} >/dev/null 2>&1; echo {arm} $?"
        for arm, command in enumerate(commands)
        for _ in range(TRIALS)
    ]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began, xargs = time.monotonic(), ["xargs", "-0", "-n1", f"-P{usable_cores()}", "sh", "-c"]
    done = subprocess.run(
        xargs, input="\0".join(lines), cwd=folder, env=variables, capture_output=True, text=True, timeout=7200
    )
    ends = [line.split() for line in done.stdout.splitlines()]
    if any(status not in ("0", "124", "137") for _, status in ends):
        raise SystemExit(f"the loop's trials failed, so it measured nothing: {ends}")
    seconds = time.monotonic() - began
    hangs = [0] * len(commands)
    for arm, status in ends:
        if status != "0":
            hangs[int(arm)] += 1
    return seconds, hangs


def _report(folder: Path, ours: Measured, cpu: float, deadline: float, commands: list[list[str]]) -> None:
    (verdict,) = (each for each in ours.summary["comparisons"] if each["metric"] == "hang_rate")
    counts = " and ".join(f"{arm['rate']['count']}/{arm['rate']['trials']}" for arm in verdict["arms"])
    limit = max(cpu / usable_cores(), deadline)
    print(f"forkwatch: {ours.seconds:.0f} s, {counts}, {verdict['verdict']}, {ours.megabytes:.0f} MB")
    print(f"the limit: {limit:.0f} s; forkwatch took {ours.seconds / limit:.2f}× that", flush=True)
    seconds, hangs = _run_shell_loop(folder, commands)
    print(
        f"the loop: {seconds:.0f} s, {hangs[0]}/{TRIALS} and {hangs[1]}/{TRIALS}; {seconds / ours.seconds:.1f}× as long"
    )


def _trial_cpu_seconds(folder: Path) -> float:
    return float(sum(trial["cpu"] for trial in stored_trials(folder) if trial["number"]))


def small_script() -> None:
    with scratch(race=COIN) as folder:
        ours = measure(folder, "run", "race.py", "--vary-env=HOLD=0,1", f"--python={sys.executable}", "--json")
        (folder / "launches").unlink()
        _report(
            folder,
            ours,
            _trial_cpu_seconds(folder),
            DEADLINE,
            [["env", f"HOLD={n}", sys.executable, "race.py"] for n in (0, 1)],
        )


def lightning() -> None:
    cache, scenario = Cache(), read_script(BUILT_IN / "lightning_in_ray.py", "lightning_in_ray")
    pins, day = ("setuptools", "torch==1.12.1", "ray==1.13.0"), "2022-11-02"
    recipes = [
        Recipe(python="3.9", requirements=(*pins, f"pytorch-lightning=={v}"), as_of=day) for v in ("1.6.5", "1.7.0")
    ]
    pythons = [build(cache, resolve(cache, recipe)).executable for recipe in recipes]
    with scratch() as folder:
        words = [*(f"--with={pin}" for pin in pins), "--vary=pytorch-lightning=1.6.5,1.7.0", f"--as-of={day}"]
        ours = measure(folder, "run", scenario.name, "--python=3.9", *words, "--json")
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        variables = STAY_ON_LOOPBACK | scenario.traits.env | {"HOME": str(folder), "PYTHONPATH": str(cache.probe())}
        env = ["env", *(f"{name}={value}" for name, value in variables.items()), f"TMPDIR={folder}"]
        _report(folder, ours, _trial_cpu_seconds(folder), 5, [[*env, python, str(scenario.path)] for python in pythons])


def parking() -> None:
    with scratch(race=RACE, slow=SLOW) as folder:
        for jobs in ([], ["--jobs=1"]):
            run = measure(folder, "run", "race.py", "--env=HOLD=1", "--trials=100", "--timeout=0.7", "--json", *jobs)
            rate = run.summary["cells"][0]["hang_rate"]
            print(
                f"{' '.join(jobs) or 'parked'}: {rate['count']}/100 hangs ({rate['low']:.0%} to "
                f"{rate['high']:.0%}), {run.seconds:.0f} s"
            )
        for work in (0, 1):
            run = measure(folder, "run", "slow.py", "--trials=20", "--timeout=6", "--json", "--", work)
            print(
                f"3 s asleep, {work} s of CPU, 6 s deadline: {run.summary['cells'][0]['outcomes']}, {run.seconds:.0f} s"
            )

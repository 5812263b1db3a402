"""Runs one trial to its outcome. Only a deadline makes a hang."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from forkwatch.evidence.tracebacks import without_specifics
from forkwatch.model.errors import Unavailable
from forkwatch.model.evidence import Account, Fork
from forkwatch.model.planning import Environment, Job
from forkwatch.model.records import Outcome, Trial
from forkwatch.trial.activity import MOST_PROCESSES, Activity
from forkwatch.trial.autopsy import examine_failure, examine_hang
from forkwatch.trial.devices import unhealthy_devices
from forkwatch.trial.events import Events, OpenStep
from forkwatch.trial.resources import disk_is_full, oom_kills
from forkwatch.trial.sandbox import Contained, Sandbox
from forkwatch.trial.variables import shake_seed, trial_variables

MOST_OUTPUT = 16 * 2**30
MOST_EVENTS = 256 * 2**20
_TICK = 0.1
_STALL = 2.0
_START_SECONDS = 60


@dataclass(frozen=True)
class Setting:
    """What every trial of a run shares."""

    sandbox: Sandbox
    probe: Path
    memory_limit: int
    gpus: int = 0
    folder: str = field(default_factory=os.getcwd)
    caller: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))


@dataclass
class Watch:
    """The line between a running trial and its scheduler."""

    on_change: Callable[[], None] = lambda: None
    audit: Callable[[], list[Fork]] = list  # the warm-up's, which may arrive while this trial runs
    forks: list[Fork] = field(default_factory=list)  # its own, as they happen
    abandon: threading.Event = field(default_factory=threading.Event)
    activity: Activity = field(default_factory=Activity)


@dataclass
class Result:
    trial: Trial
    forks: list[Fork]
    account: Account | None = None
    missed: float | None = None  # for a hang, the length of the deadline that it missed
    unhealthy: list[int] = field(default_factory=list)  # GPUs, after the trial


class DeviceUnhealthy(Exception):
    """No further trial of the run may use a GPU."""


class Skipped(Exception):
    """The scenario says that it cannot run here."""


class Void(Exception):
    """The harness or the machine failed, or the trial was abandoned. It has no outcome and is never counted."""


@dataclass
class _Ending:
    outcome: Outcome
    seconds: float
    step: OpenStep | None = None
    limit: str | None = None
    stalled: bool = False


def run_trial(setting: Setting, job: Job, environment: Environment, number: int, watch: Watch) -> Result:
    """Number 0 is the warm-up, which carries the fork audit."""
    gpus = setting.gpus if job.scenario.traits.check_devices else 0
    if unhealthy := unhealthy_devices(setting.sandbox, gpus, setting.caller):
        raise DeviceUnhealthy(f"GPU {unhealthy[0]} made no context before a trial of {job.cell.label}")
    result = _run(setting, job, environment, number, watch)
    if gpus:
        result.unhealthy = unhealthy_devices(setting.sandbox, gpus, setting.caller)
        result.trial.facts["devices_healthy_after"] = not result.unhealthy
    return result


def _run(setting: Setting, job: Job, environment: Environment, number: int, watch: Watch) -> Result:
    try:
        with setting.sandbox.scratch() as scratch, closing(Events(scratch / "events")) as events:
            watch.forks = events.forks
            variables = trial_variables(job, environment, setting.caller, scratch, setting.probe, number)
            folder = variables["HOME"] if job.scenario.traits.private_home else setting.folder
            command = _command(job, environment, variables["PATH"])
            began, kills_before, private = time.time(), oom_kills(), job.cell.network != "host"
            with setting.sandbox.start(command, variables, folder, scratch, private_network=private) as process:
                ending = _await_ending(process, events, job.cell.timeout, setting.memory_limit, watch)
                if ending.outcome != "ok" and ending.limit is None:
                    _rule_out_the_machine(ending, kills_before, scratch)
                account = None
                if ending.outcome == "hang":
                    audit = watch.audit() if number else events.forks
                    account = examine_hang(process, events, ending.step, audit, scratch)
                else:
                    process.stop()
                    events.catch_up()
                    if ending.outcome != "ok":
                        account = examine_failure(process, ending.limit, scratch)
    except OSError as error:
        raise Void(f"the trial could not be set up: {error.strerror or error}") from None
    if events.skipped is not None:
        raise Skipped(events.skipped)
    trial = _record(job, number, ending, process, events)
    trial.started = round(began, 3)
    # The kernel credits nobody with the time of a process that is never waited for, as Ray's workers are not.
    trial.cpu = round(max(process.news.get("cpu", 0.0), sum(watch.activity.spent.values())), 3)
    if account:
        account.cell, trial.signature, trial.kind = trial.cell, account.signature, account.kind
        if ending.outcome == "error":
            trial.facts.setdefault("error", without_specifics(account.title))
    allowed = ending.step.due - ending.step.began if ending.step else job.cell.timeout
    return Result(trial, events.forks if number == 0 else [], account, allowed if ending.outcome == "hang" else None)


def _command(job: Job, environment: Environment, path: str) -> list[str]:
    if script := job.scenario.path:
        first_line = b""
        if not script.endswith(".py") and os.access(script, os.X_OK):
            with open(script, "rb") as file:
                first_line = file.readline(200)
        own_interpreter = first_line.startswith(b"#!") and b"python" not in first_line and b"uv " not in first_line
        return [script, *job.args] if own_interpreter else [environment.executable, script, *job.args]
    name = job.args[0]
    program = environment.executable if name == "python" else shutil.which(name, path=path)
    if program is None:
        raise Unavailable(f"there is no command {name!r} in the environment. Install its package with --with.")
    return [os.path.abspath(program), *job.args[1:]]


def _await_start(process: Contained) -> float:
    give_up = time.monotonic() + _START_SECONDS
    while not {"started", "root"} <= process.news.keys():
        if "ended" in process.news or time.monotonic() > give_up:
            raise Void(f"the trial did not start: {process.news.get('fault', 'its keeper gave no answer')}")
        process.listen(_TICK)
    return float(process.news["started"])


def _await_ending(process: Contained, events: Events, timeout: float, memory_limit: int, watch: Watch) -> _Ending:
    started = last_look = _await_start(process)
    due, next_look, next_sample, stalled = started + timeout, started + _TICK, started + _TICK, False
    while True:
        process.listen(min(next_look, due) - time.monotonic())
        now = time.monotonic()
        if now < min(next_look, due) and not process.news.keys() & {"exit", "fault"}:
            continue  # only output
        stalled |= now - last_look > _STALL
        last_look, next_look = now, now + _TICK
        events.catch_up()
        process.listen(0)
        if events.skipped is not None:
            raise Skipped(events.skipped)
        if events.overrun:
            return _Ending("hang", events.overrun.due - started, events.overrun, stalled=stalled)
        if "exit" in process.news:
            code, seconds = process.news["exit"], process.news["seconds"]
            outcome: Outcome = "hang" if seconds > timeout else "ok" if code == 0 else "crash" if code < 0 else "error"
            return _Ending(outcome, seconds, stalled=stalled)
        if "fault" in process.news or watch.abandon.is_set():
            raise Void(process.news.get("fault", "abandoned"))
        step = min(events.open.values(), key=lambda step: step.due, default=None)
        if now >= next_sample or (step and now >= step.due):
            was_idle = watch.activity.idle
            watch.activity.sample(process.news["root"])
            next_sample = now + (0.5 if watch.activity.idle else min(0.25, now - started))
            if watch.activity.idle != was_idle:
                watch.on_change()
            if limit := _exceeded_limit(process, events, watch.activity, memory_limit):
                return _Ending("crash", now - started, limit=limit)
        if step and now >= step.due and step.pid not in watch.activity.pids:
            # Its process was killed inside the step, as a pool's workers often are. Nothing is waiting.
            events.open = {key: other for key, other in events.open.items() if other.pid != step.pid}
        elif now >= due or (step and now >= step.due):
            return _Ending("hang", now - started, step, stalled=stalled)
        elif step:
            next_look = min(next_look, step.due)


def _exceeded_limit(process: Contained, events: Events, activity: Activity, memory_limit: int) -> str | None:
    limits = {
        f"over {memory_limit / 2**20:,.0f} MB of memory": activity.memory > memory_limit,
        f"over {MOST_PROCESSES} processes": len(activity.pids) > MOST_PROCESSES,
        f"over {MOST_OUTPUT // 2**30} GB of output": process.printed > MOST_OUTPUT,
        f"over {MOST_EVENTS // 2**20} MB of probe events": events.size > MOST_EVENTS,
    }
    return next((name for name, exceeded in limits.items() if exceeded), None)


def _rule_out_the_machine(ending: _Ending, kills_before: int, scratch: Path) -> None:
    if ending.stalled and ending.outcome == "hang":
        raise Void("the machine, or the harness, stood still while the deadline ran")
    if oom_kills() > kills_before:
        raise Void("the machine ran out of memory, and the kernel killed a process")
    if disk_is_full(scratch):
        raise Void("the disk that holds the temp folder is full")


def _record(job: Job, number: int, ending: _Ending, process: Contained, events: Events) -> Trial:
    return Trial(
        cell=job.cell.id,
        number=number,
        round=number,
        outcome=ending.outcome,
        seconds=round(ending.seconds, 6),
        alone=not ending.stalled,
        exit=None if ending.outcome == "hang" else process.news.get("exit") or None,
        steps=events.steps,
        facts={"forks": events.fork_count} | events.facts,
        methods=tuple(sorted(events.methods)),
        leftovers=tuple(process.news.get("leftovers", ())),
        step=ending.step.name if ending.step else None,
        limit=ending.limit,
        seed=None if job.cell.shake is None else shake_seed(job.cell.shake, number),
    )

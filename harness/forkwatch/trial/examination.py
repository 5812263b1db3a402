"""Gathers the evidence of a trial that hung, failed or crashed. Nothing here can change its outcome."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from forkwatch.evidence import procfs
from forkwatch.evidence.accounts import account_for_failure, account_for_hang
from forkwatch.evidence.capture import capture
from forkwatch.evidence.processes import CaptureOptions
from forkwatch.model.evidence import Account, Fork, Snapshot
from forkwatch.trial.deadlines import Ending
from forkwatch.trial.events import Events
from forkwatch.trial.probing import STACKS_FILE
from forkwatch.trial.sandbox import ContainedProcess

# Many parked trials can reach their deadlines together, and each capture starts several py-spy processes.
_CAPTURES_AT_ONCE = threading.BoundedSemaphore(8)


def _output(process: ContainedProcess, scrub: Callable[[str], str]) -> str:
    text = process.tail.decode(errors="replace")
    # A truncated tail starts in the middle of a line. That line is dropped, because half a secret would not be
    # recognised as one.
    return scrub(text if process.printed == len(process.tail) else text.partition("\n")[2])


def _silence(process: ContainedProcess) -> float | None:
    """Returns the share of the trial that has passed since its last output, unless all of that came in one burst."""
    if process.printed_between is None:
        return None
    (first, last), now = process.printed_between, time.monotonic()
    lifetime = now - process.news["started"]
    return round((now - last) / lifetime, 2) if last - first > lifetime / 5 else None


def examine_hang(
    process: ContainedProcess,
    events: Events,
    ending: Ending,
    audit: list[Fork],
    scratch: Path,
    scrub: Callable[[str], str],
) -> Account:
    """Returns the account of a hung trial. Call it at the deadline, before anything is killed."""
    snapshot = Snapshot(forks=events.forks, audit=audit[:20], output=_output(process, scrub), silence=_silence(process))
    snapshot.exits, snapshot.groups = events.exits, events.groups
    if ending.tests:
        snapshot.test, snapshot.step_pid = scrub(ending.tests[0].id), ending.tests[0].pid
    if ending.step:
        snapshot.step, snapshot.step_pid = ending.step.name, ending.step.pid
    options = CaptureOptions(skip_root=True, dump_file=scratch / STACKS_FILE, sockets=process.sockets)
    try:
        if "exit" not in process.news:
            with _CAPTURES_AT_ONCE:
                capture(process.news["root"], options, snapshot)
        account = account_for_hang(snapshot, had_deadline=True)
    except Exception as error:
        problem = f"the evidence could not be read, by a fault in forkwatch ({type(error).__name__}: {error})"
        account = account_for_hang(Snapshot(output=snapshot.output, missing=[problem]))
    snapshot.forks = snapshot.forks[:10] + snapshot.forks[10:][-10:]
    snapshot.exits = snapshot.exits[-20:]
    return account


def examine_failure(
    process: ContainedProcess, limit: str | None, scratch: Path, folder: str, scrub: Callable[[str], str]
) -> Account:
    """Returns the account of an error or a crash, from the trial's output and faulthandler's dump."""
    dump = procfs.read(str(scratch / STACKS_FILE))
    return account_for_failure(Snapshot(output=_output(process, scrub)), process.news.get("exit"), limit, dump, folder)

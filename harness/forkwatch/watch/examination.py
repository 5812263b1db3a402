"""Reads a watched job's evidence."""

import contextlib
import os
import time
from collections.abc import Callable

from forkwatch.evidence.accounts import account_for_hang
from forkwatch.evidence.capture import capture
from forkwatch.evidence.channels import open_socket_directory
from forkwatch.evidence.processes import CaptureOptions
from forkwatch.evidence.tree import Tree
from forkwatch.model.evidence import Account, Snapshot
from forkwatch.report.accounts import signs_of_progress
from forkwatch.trial.tests import OpenTest
from forkwatch.watch.request import Watched

_WINDOW = 0.25
_NO_PROBE = (
    "the record of forks and dead workers, because no process loaded the probe. A Python that is started with -I, -E "
    "or -S, or by a script that replaces or tests PYTHONPATH, never does"
)


def examine(
    watched: Watched, test: OpenTest | None, until: float, scrub: Callable[[str], str], *, gently: bool
) -> tuple[Account, str | None]:
    """Returns the account, and any signs of progress. `gently` neither pauses nor signals a process.

    A healthy job can pass through a state that fits a rule, so a cause must be found twice if there is time to.
    """
    began = time.monotonic()
    account = account_for_hang(_snapshot(watched, test, until, scrub, gently))
    if account.diagnosis and 2 * time.monotonic() - began < until:
        again = account_for_hang(_snapshot(watched, test, until, scrub, gently))
        is_as_complete = set(again.snapshot.missing) <= set(account.snapshot.missing)
        living = {process.pid for process in again.snapshot.processes if process.state != "Z"}
        has_lost_one = any(link.pid not in living and link.wait != "dead" for link in account.chain)
        if again.signature != account.signature and (is_as_complete or has_lost_one):
            return account_for_hang(account.snapshot, use_rules=False), "a moment later it was somewhere else"
    return account, signs_of_progress(account)


def _snapshot(
    watched: Watched, test: OpenTest | None, until: float, scrub: Callable[[str], str], gently: bool
) -> Snapshot:
    journal = watched.journal
    snapshot = journal.snapshot(test) if journal else Snapshot()
    snapshot.output = scrub(snapshot.output)
    if test:
        snapshot.test, snapshot.step_pid = scrub(test.id), test.pid
    # xdist's other workers are busy with other tests, which have no part in this one.
    root = test.pid if test and test.session.worker else watched.watcher
    sockets = open_socket_directory()
    options = CaptureOptions(
        seconds=max(1.0, until - time.monotonic()),
        window=_WINDOW,
        skip_root=root == watched.watcher,
        native=not gently,
        dump_file=journal.stacks_file if journal and not gently else None,
        sockets=sockets,
        helpers=(*watched.job.helpers, os.getpid()),
    )
    with sockets or contextlib.nullcontext():
        capture(root, options, snapshot)
    if root != watched.watcher:
        _keep_only_own_records(snapshot)
    tree = Tree(snapshot)
    snapshot.audit = [fork for process in snapshot.processes if (fork := tree.fork_of(process))]
    if not any(process.python for process in snapshot.processes):
        snapshot.missing += ["stacks, because no process here is Python"] if snapshot.processes else []
    elif journal and journal.hooked and journal.unprobed:
        snapshot.missing.append("the record of forks and dead workers below a script that depends on PYTHONPATH")
    elif not (journal and journal.hooked):
        snapshot.missing.append(_NO_PROBE if journal else "the record of forks and dead workers, as the probe is off")
    return snapshot


def _keep_only_own_records(snapshot: Snapshot) -> None:
    here = {process.inner_pid for process in snapshot.processes}
    snapshot.forks = [fork for fork in snapshot.forks if fork.pid in here]
    snapshot.exits = [exit for exit in snapshot.exits if exit.parent in here]
    here |= {exit.pid for exit in snapshot.exits}
    snapshot.groups = [group for group in snapshot.groups if group.pid in here]

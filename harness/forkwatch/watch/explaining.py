"""Puts the account of a watched job into words, with the command that would measure how often it hangs."""

import math
import os
import time
from collections.abc import Callable

import msgspec

from forkwatch.evidence.collectives import unseen_ranks
from forkwatch.evidence.tree import Tree
from forkwatch.findings.commands import again
from forkwatch.model.evidence import Account
from forkwatch.model.records import Cell
from forkwatch.privacy.records import without_secrets
from forkwatch.privacy.scrubber import Scrubber
from forkwatch.privacy.secrets import secrets_in
from forkwatch.report.accounts import as_document, as_markdown, as_text
from forkwatch.report.markdown import fenced
from forkwatch.report.phrases import visible
from forkwatch.trial.tests import OpenTest
from forkwatch.watch.deadlines import Occasion
from forkwatch.watch.examination import examine
from forkwatch.watch.looks import Explanation, no_evidence
from forkwatch.watch.request import Watched

_MOST_TESTS = 4
_START_UP = 5  # seconds that a test's command allows for starting pytest, beyond what that took here


def explain(watched: Watched, occasion: Occasion, until: float, *, gently: bool) -> Explanation:
    scrubber = Scrubber(os.environ, secrets_in(watched.request.command))
    scrub = scrubber.output
    running = watched.journal.running_tests() if watched.journal else []
    notes = [scrub(note) for note in _notes_on_tests(occasion, running)]
    seconds = time.monotonic() - watched.job.began
    account, progress = examine(watched, occasion.test, until, scrub, gently=gently)
    if not account.snapshot.processes:
        return no_evidence("the job ended before it could be read")
    test = occasion.test if _can_run_alone(occasion, running, account) else None
    command, has_other_nodes = _rate_command(watched, seconds, test, scrub), bool(unseen_ranks(Tree(account.snapshot)))
    caveat = "with a --timeout of several times a healthy run"
    if test or has_other_nodes:
        caveat = "if it passes alone, give the whole suite" if test else "change it to start every rank on one machine"
    lead = f"To measure how often it hangs ({caveat}):"
    if occasion.name == "silence" and _may_hold_output(account):
        notes.append("It may be healthy, with its output held in a buffer. To rule that out, set PYTHONUNBUFFERED=1.")
    account.explanation = "\n".join([account.explanation, *notes])
    account = without_secrets(scrubber, account)  # it gets pasted into trackers
    document = as_document(account, progress, watched.job.pid) | {"occasion": occasion.name, "again": command}
    return Explanation(
        text=f"{as_text(account, progress, stacks=False)}\n{lead}\n  {visible(command)}\n",
        markdown=f"{as_markdown(account, progress)}\n{lead}\n\n{fenced(command)}\n",
        json=msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n",
        has_other_nodes=has_other_nodes,
    )


def _may_hold_output(account: Account) -> bool:
    is_python = any(process.python for process in account.snapshot.processes)
    return is_python and not account.diagnosis and not os.environ.get("PYTHONUNBUFFERED")


def _notes_on_tests(occasion: Occasion, running: list[OpenTest]) -> list[str]:
    """Returns for how long each test has run. At the deadline of a whole job, a healthy test may be running too."""
    tests = [test for test in running if occasion.name != "test-timeout" or test != occasion.test]
    lead = "Also running" if occasion.name == "test-timeout" else "Running"
    return [f"{lead}, for {time.monotonic() - test.began:.1f} s: {test.id}" for test in tests[:_MOST_TESTS]]


def _nearby(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


def _can_run_alone(occasion: Occasion, running: list[OpenTest], account: Account) -> bool:
    """Returns whether a test's hang may show without the rest of the command.

    Ranks that each run pytest need their launcher, and a teardown may be that of an earlier test's fixture.
    """
    if occasion.name != "test-timeout" or not occasion.test or not (occasion.test.session.worker or len(running) == 1):
        return False
    frames = (frame for process in account.snapshot.processes for thread in process.threads for frame in thread.frames)
    return not any(frame.function == "pytest_runtest_teardown" for frame in frames)


def _rate_command(watched: Watched, seconds: float, test: OpenTest | None, scrub: Callable[[str], str]) -> str:
    """Returns the `forkwatch run` command for a job that has run for `seconds`, or for one test of it."""
    request, journal = watched.request, watched.journal
    command, python = request.command, next(iter(journal.interpreters if journal else ()), "")
    deadline = request.limits.timeout or max(_START_UP, 2 * seconds)
    if journal and test:
        file, *names = test.id.split("::", 1)
        id = "::".join([_nearby(os.path.join(test.session.root, file)), *names])
        command, python = ["python", "-m", "pytest", *test.session.options, id], test.session.python
        collecting = (journal.first_test_at or test.began) - watched.job.began
        deadline = collecting + _START_UP + (request.limits.test_timeout or 0)
    cell = Cell(id="job", scenario="", command=True, args=tuple(map(scrub, command)), untouched=bool(python))
    cell.interpreter = scrub(_nearby(python)) if python else None
    cell.timeout, cell.timeout_chosen = math.ceil(deadline), True
    return again(cell)

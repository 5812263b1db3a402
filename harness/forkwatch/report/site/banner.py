"""The status of the whole store: every answer in a ledger stands until a later run has measured the same thing."""

import datetime
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forkwatch.findings.conclusion import status_of, troubles
from forkwatch.model.axes import REMEDY, is_ordered
from forkwatch.model.cases import case_name
from forkwatch.model.ledger import Answer
from forkwatch.model.planning import Block
from forkwatch.model.summary import CellResult, Summary
from forkwatch.model.words import plural
from forkwatch.report.pooling import setup_of
from forkwatch.report.site.state import MachineState
from forkwatch.store.history import Entry, History

STALE_DAYS = 7
_NIGHTS_MISSED = 7  # a block that so many nights have left out has been removed or renamed
_TROUBLED = ("unhealthy", "tolerated", "unmeasured")
# Searches, remedies and asv go looking for a hang, so such a run has a say only while it is the newest.
_LASTING = ("run", "matrix", "nightly")


class Trouble(NamedTuple):
    entry: Entry
    answer: Answer


class Banner(NamedTuple):
    style: str
    words: str
    troubles: list[Trouble]  # newest first
    fresh_since: str | None  # the start of the oldest run that the banner needs to be recent


def _topic(entry: Entry, cell: CellResult) -> tuple[str, str, str]:
    return entry.header.kind, cell.block, case_name(cell)


def _cannot_overrule(later: CellResult, cell: CellResult) -> bool:
    """Returns whether `later` only failed to meet the trouble, in fewer trials of the very same thing."""
    is_clean = not later.hang_rate.count and not later.failure_rate.count
    return is_clean and later.trials < cell.trials and setup_of(later) == setup_of(cell)


def _is_superseded(answer: Answer, cell: CellResult, later: list[list[CellResult]]) -> bool:
    """`later` holds, for each later run, its cells of the same topic."""
    if answer.result == "unmeasured":
        return any(other.trials or other.status != "skipped" for cells in later for other in cells)
    return any(
        any(other.trials for other in cells) and not any(_cannot_overrule(other, cell) for other in cells)
        for cells in later
    )


def _holds(block: Block, cell: CellResult) -> bool:
    """A cell does not record its matrix, and blocks of several may share a name. Their settings tell them apart."""
    if (block.name, block.scenario.name) != (cell.block, cell.scenario):
        return False
    axes = block.axes()
    return all(value in axes.get(axis, ()) for axis, value in cell.at.items() if not is_ordered(axis))


def _is_expected_now(trouble: Trouble, blocks: Sequence[Block]) -> bool:
    """Returns whether the cell's block has come to `expect` this hang or failure since it was stored."""
    entry, answer = trouble
    if answer.question.kind != "health" or entry.header.kind not in ("matrix", "nightly"):
        return False
    cell = entry.summary.cell(answer.question.cells[0])
    own = [block for block in blocks if _holds(block, cell)]
    return bool(own) and all(answer.metric in block.expect for block in own)


def _standing(entries: list[Entry]) -> Iterator[Trouble]:
    """Yields one machine's troubles that no later run has superseded, newest first."""
    later: dict[tuple[str, str, str], list[list[CellResult]]] = {}
    nights = 0
    for entry in reversed(entries):
        is_newest, is_night = entry is entries[-1], entry.header.kind == "nightly"
        is_lasting = entry.header.kind in _LASTING and not entry.summary.remedies
        if not is_newest and (not is_lasting or (is_night and nights >= _NIGHTS_MISSED)):
            continue
        own = [cell for cell in entry.summary.cells if REMEDY not in cell.at and not cell.purpose]
        for answer in (answer for answer in entry.summary.ledger if answer.result in _TROUBLED):
            # An answer about the run as a whole stands as long as any of its cells does.
            about = [cell for cell in own if cell.id in answer.question.cells[-1:] or not answer.question.cells]
            runs = [(cell, later.get(_topic(entry, cell), [])) for cell in about]
            if is_newest or not all(_is_superseded(answer, cell, cells) for cell, cells in runs):
                yield Trouble(entry, answer)
        topics: dict[tuple[str, str, str], list[CellResult]] = {}
        for cell in own:
            topics.setdefault(_topic(entry, cell), []).append(cell)
        for topic, cells in topics.items():
            later.setdefault(topic, []).append(cells)
        nights += is_night


def _fresh_since(entries: list[Entry]) -> str | None:
    """Returns the start of the newest run or, if that is older, of the last night on any machine that has nights."""
    nights = {entry.header.machine.name: entry for entry in entries if entry.header.kind == "nightly"}
    return min((entry.header.started for entry in (*nights.values(), *entries[-1:])), default=None)


def _doubts(history: History, states: list[MachineState], fresh_since: str) -> list[str]:
    then = datetime.datetime.fromisoformat(fresh_since)
    days = (datetime.datetime.now(datetime.UTC) - then).days
    doubts = {
        "the last run measured nothing": any(not any(c.trials for c in s.newest.summary.cells) for s in states),
        "a shard is missing": bool(history.gaps),
        f"the data is {days} days old": days >= STALE_DAYS,
    }
    return [text for text, applies in doubts.items() if applies]


def banner_of(history: History, states: list[MachineState], blocks: Sequence[Block]) -> Banner:
    by_machine = [[entry for entry in history.entries if entry.header.machine.name == s.machine.name] for s in states]
    standing = [trouble for entries in by_machine for trouble in _standing(entries)]
    standing = [trouble for trouble in standing if not _is_expected_now(trouble, blocks)]
    standing.sort(key=lambda trouble: trouble.entry.header.run, reverse=True)
    fresh_since = _fresh_since(history.entries)
    style, words = _verdict(history, states, [trouble.answer for trouble in standing], fresh_since)
    return Banner(style, words, standing, fresh_since)


def _verdict(
    history: History, states: list[MachineState], ledger: list[Answer], fresh_since: str | None
) -> tuple[str, str]:
    # Findings are followed across runs, since they may have recovered or become known.
    if new := sum(len(state.in_group("new")) for state in states):
        return "bad", plural(new, "new regression")
    problems = [answer.text for answer in ledger if answer.result == "unmeasured"]
    doubts = troubles(Summary(run="", ledger=ledger, problems=problems)) if ledger else []
    if status_of(ledger) == 1:
        return "bad", doubts[0]
    if history.damaged:
        return "doubt", f"{plural(len(history.damaged), 'run')} damaged"
    if fresh_since is None:
        return "unknown", "no results yet"
    if any(answer.question.kind == "control" for answer in ledger):
        return "doubt", "the self-check missed its known regression"
    if doubts := doubts + _doubts(history, states, fresh_since):
        return "doubt", f"no new regression found, but {' and '.join(doubts)}"
    return "fine", "no new regression found"

"""What stands now, over all runs: every answer stands until a later run has measured the same thing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forkwatch.findings.conclusion import status_of
from forkwatch.findings.tracking import TrackedFinding, track_findings
from forkwatch.model.axes import REMEDY, is_ordered
from forkwatch.model.configurations import Case, Configuration, setup_of
from forkwatch.model.history import Entry
from forkwatch.model.ledger import Answer, Question
from forkwatch.model.planning import Block
from forkwatch.model.summary import CellResult

_NIGHTS_MISSED = 7  # a block that so many nights have left out has been removed or renamed
_TROUBLED = ("unhealthy", "tolerated", "unmeasured")

_Topic = tuple[str, str, Case]


class Trouble(NamedTuple):
    entry: Entry
    answer: Answer


class Standing(NamedTuple):
    findings: dict[str, list[TrackedFinding]]  # by machine
    troubles: list[Trouble]  # newest first

    @property
    def new(self) -> list[TrackedFinding]:
        return [each for found in self.findings.values() for each in found if each.group == "new"]

    @property
    def fails(self) -> bool:
        """Whether one run with all of these answers would have status 1."""
        regressions = [Answer(Question(kind="record"), "regression") for _ in self.new]
        return status_of([*regressions, *(trouble.answer for trouble in self.troubles)]) == 1


def standing_of(entries: Sequence[Entry], blocks: Sequence[Block]) -> Standing:
    """`entries` are oldest first, and `blocks` are those of today's matrix file. Machines are never mixed."""
    by_machine: dict[str, list[Entry]] = {}
    for entry in entries:
        by_machine.setdefault(entry.header.machine.name, []).append(entry)
    troubles = [each for own in by_machine.values() for each in _troubles(own) if not _is_expected_now(each, blocks)]
    return Standing(
        {machine: track_findings(own, blocks) for machine, own in by_machine.items()},
        sorted(troubles, key=lambda trouble: trouble.entry.header.run, reverse=True),
    )


def _topic(entry: Entry, cell: CellResult) -> _Topic:
    return entry.header.kind, cell.block, Configuration.of(cell).case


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
    if answer.question.kind != "health" or not entry.header.policy.follows_matrix_file:
        return False
    cell = entry.summary.cell(answer.question.cells[0])
    own = [block for block in blocks if _holds(block, cell)]
    return bool(own) and all(answer.metric in block.expect for block in own)


def _troubles(entries: list[Entry]) -> Iterator[Trouble]:
    """Yields one machine's troubles that no later run has superseded, newest first."""
    later: dict[_Topic, list[list[CellResult]]] = {}
    nights = 0
    for entry in reversed(entries):
        is_newest, is_night = entry is entries[-1], entry.header.policy.keeps_baselines
        is_lasting = entry.header.policy.lasts and not entry.summary.remedies  # remedies go looking for a hang
        if not is_newest and (not is_lasting or (is_night and nights >= _NIGHTS_MISSED)):
            continue
        own = [cell for cell in entry.summary.cells if REMEDY not in cell.at and not cell.purpose]
        for answer in (answer for answer in entry.summary.ledger if answer.result in _TROUBLED):
            # An answer about the run as a whole stands as long as any of its cells does.
            about = [cell for cell in own if cell.id in answer.question.cells[-1:] or not answer.question.cells]
            runs = [(cell, later.get(_topic(entry, cell), [])) for cell in about]
            if is_newest or not all(_is_superseded(answer, cell, cells) for cell, cells in runs):
                yield Trouble(entry, answer)
        topics: dict[_Topic, list[CellResult]] = {}
        for cell in own:
            topics.setdefault(_topic(entry, cell), []).append(cell)
        for topic, cells in topics.items():
            later.setdefault(topic, []).append(cells)
        nights += is_night

"""The store's history, boiled down to how things stand now on each machine."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from forkwatch.model.axes import LOCK, REMEDY, TONIGHT, axis_value
from forkwatch.model.cases import case_name, case_settings, method_used, pinned_versions, versions_of
from forkwatch.model.metrics import HANG_RATE, Metric
from forkwatch.model.planning import Block
from forkwatch.model.records import Machine
from forkwatch.model.summary import CellResult, Finding
from forkwatch.plan.cells import known_between
from forkwatch.report.pooling import pooled, setup_of
from forkwatch.store.history import Entry

# Only runs of the matrix file know which regressions are expected.
_KNOWING = ("matrix", "nightly")
# A search leaves most of its cells unmeasured on purpose.
_MEASURING = (*_KNOWING, "run")


def page_id(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


@dataclass
class Tracked:
    """One finding, through all the runs that report it."""

    id: str
    finding: Finding
    entry: Entry
    first_seen: str
    known: bool
    reports: list[tuple[Entry, Finding]] = field(default_factory=list)
    gone: str | None = None  # the day on which a later run found no such change

    @property
    def profiled(self) -> Finding | None:
        """The finding if it says where the time went, or else the newest report that does. A short run may not."""
        if self.finding.causes:
            return self.finding
        reports = [finding for _, finding in self.reports if finding.unexplained is not None]
        return max(reversed(reports), key=lambda finding: bool(finding.causes), default=None)

    @property
    def worse_arm(self) -> int:
        """Which of the two arms has the symptoms."""
        first, second = (arm.rate.value or 0 if arm.rate else 0 for arm in self.finding.arms)
        return int(second >= first)

    @property
    def worse_value(self) -> str:
        return axis_value(self.finding.axis, (self.finding.before, self.finding.after)[self.worse_arm])

    @property
    def is_fact(self) -> bool:
        return Metric.parse(self.finding.metric).kind == "fact"

    @property
    def group(self) -> str:
        if self.gone or self.finding.kind == "improvement":
            return "recovery"
        if self.finding.kind == "regression" or self.finding.gated:
            return "known" if self.known else "new"
        return "change"


class Seen(NamedTuple):
    cell: CellResult
    entry: Entry

    @property
    def day(self) -> str:
        return day_of(self.entry)


def day_of(entry: Entry) -> str:
    return (entry.header.kind == "nightly" and entry.header.as_of) or entry.header.started[:10]


@dataclass
class Place:
    """Every stored result for one case, start method and set of versions."""

    sightings: list[Seen] = field(default_factory=list)  # oldest first

    @cached_property
    def _measured(self) -> list[CellResult]:
        ranked = sorted(self.sightings, key=lambda seen: seen.entry.authority)
        return [seen.cell for seen in ranked if seen.cell.status == "measured" and seen.cell.trials]

    @cached_property
    def cell(self) -> CellResult:
        """The newest lock and script, with the trials of every run that had them."""
        return pooled(self._measured) if self._measured else self.sightings[-1].cell

    @cached_property
    def others(self) -> list[CellResult]:
        """The results with another lock, script or deadline, which cannot be added to those."""
        setup = setup_of(self.cell)
        return [cell for cell in self._measured if setup_of(cell) != setup]


@dataclass
class MachineState:
    machine: Machine
    newest: Entry
    control: Entry | None = None
    findings: dict[str, Tracked] = field(default_factory=dict)
    places: dict[tuple[object, ...], Place] = field(default_factory=dict)
    nights: dict[tuple[str, str], dict[str, Seen]] = field(default_factory=dict)  # by scenario and case, then day
    latest_blocks: dict[tuple[str, str], Entry] = field(default_factory=dict)

    def in_group(self, group: str) -> list[Tracked]:
        """Returns a group's findings, newest first. A fact that changed with a rate or a time is on that one's page."""
        others = {(t.entry.header.run, t.finding.cells) for t in self.findings.values() if not t.is_fact}
        chosen = [t for t in self.findings.values() if t.group == group]
        if group == "change":
            chosen = [t for t in chosen if not t.is_fact or (t.entry.header.run, t.finding.cells) not in others]
        return sorted(
            chosen, key=lambda t: (t.finding.control, t.first_seen, t.finding.metric == HANG_RATE), reverse=True
        )

    def by_scenario(self) -> dict[str, list[Place]]:
        """Returns each scenario's places. The scenarios that hang come first."""
        found: dict[str, list[Place]] = {}
        for place in self.places.values():
            found.setdefault(place.cell.scenario, []).append(place)
        return dict(sorted(found.items(), key=lambda item: (not any(p.cell.hang_rate.count for p in item[1]), item[0])))

    def unmeasured(self) -> list[tuple[str, str]]:
        """Returns each cell that its block's latest run could not measure, and why."""
        found: dict[tuple[str, str], None] = {}
        for (kind, block), entry in self.latest_blocks.items():
            for cell in (cell for cell in entry.summary.cells if cell.block == block and kind in _MEASURING):
                if cell.status != "measured":
                    found[cell.scenario, f"{cell.status}: {cell.reason}"] = None
                elif not cell.trials:
                    found[cell.label, "the run ended before any of its trials"] = None
                elif cell.failure_rate.count == cell.trials:
                    found[cell.label, f"all {cell.trials} trials failed"] = None
        return list(found)


def machine_states(entries: list[Entry], blocks: Sequence[Block]) -> list[MachineState]:
    """Returns each machine's state: first those with new regressions, then with any finding, then the newest."""
    states: dict[str, MachineState] = {}
    for entry in entries:
        state = states.setdefault(entry.header.machine.name, MachineState(entry.header.machine, entry))
        state.newest = entry
        state.control = entry if entry.summary.control else state.control
        _add_cells(state, entry)
        _add_findings(state, entry)
    for state in states.values():
        _mark_known([*state.findings.values()], blocks)
    return sorted(
        states.values(), key=lambda s: (bool(s.in_group("new")), bool(s.findings), s.newest.header.run), reverse=True
    )


def _mark_known(findings: list[Tracked], blocks: Sequence[Block]) -> None:
    """Marks what the matrix file has come to list, and the commit behind a release's known hang."""
    for tracked in findings:
        tracked.known = tracked.known or _is_listed(tracked, blocks)
    known = {(t.finding.axis, s.signature) for t in findings if t.known for s in t.finding.symptoms[:1]}
    for tracked in (tracked for tracked in findings if tracked.finding.commit):
        tracked.known |= any((tracked.finding.axis, s.signature) in known for s in tracked.finding.symptoms[:1])


def _is_listed(tracked: Tracked, blocks: Sequence[Block]) -> bool:
    """Returns whether today's matrix file knows the finding. A night must test such an entry for itself."""
    finding = tracked.finding
    return tracked.entry.header.kind != "nightly" and any(
        Metric.parse(finding.metric).is_among([entry.metric])
        for block in blocks
        if block.scenario.name == finding.scenario
        for entry in known_between(block, finding.axis, finding.before, finding.after)
    )


def _add_cells(state: MachineState, entry: Entry) -> None:
    blamed = {id for finding in entry.summary.findings for id in finding.cells}
    for cell in entry.summary.cells:
        if REMEDY in cell.at or (cell.is_at_a_commit and cell.id not in blamed):
            continue  # these would crowd out the releases
        seen = Seen(cell, entry)
        state.latest_blocks[entry.header.kind, cell.block] = entry
        key = (cell.scenario, *case_settings(cell, start_method=False), method_used(cell), *versions_of(cell).items())
        state.places.setdefault(key, Place()).sightings.append(seen)
        if entry.header.kind == "nightly" and cell.at.get(LOCK) == TONIGHT and cell.trials and not cell.copy_of:
            siblings = [
                other for other in entry.summary.cells if other.block == cell.block and other.at.get(LOCK) == TONIGHT
            ]
            fixed = [
                value
                for axis, value in pinned_versions(cell).items()
                if any(o.at.get(axis, value) != value for o in siblings)
            ]
            line = " ".join([f"{cell.block}:", *case_settings(cell), *fixed]).rstrip(":")
            state.nights.setdefault((cell.scenario, line), {})[seen.day] = seen


def _add_findings(state: MachineState, entry: Entry) -> None:
    summary, day = entry.summary, day_of(entry)
    cells = {cell.id: cell for cell in summary.cells}
    reported = set()
    for finding in summary.findings:
        # Tonight's lock is another every night, so a lasting regression is told by its hang.
        hang = finding.symptoms[0].signature if finding.axis == LOCK and finding.symptoms else ""
        id = page_id(
            state.machine.name,
            case_name(cells[finding.cells[1]]),
            finding.axis,
            finding.before,
            finding.after,
            finding.metric,
            hang,
        )
        reported.add(id)
        tracked = state.findings.setdefault(id, Tracked(id, finding, entry, day, finding.known))
        tracked.reports.append((entry, finding))
        tracked.gone = None
        if entry.header.kind in _KNOWING or tracked.entry.header.kind not in _KNOWING:
            tracked.finding, tracked.entry, tracked.known = finding, entry, finding.known
    # A night compares locks; any other run compares the two values themselves.
    unchanged = {
        (
            case_name(second),
            each.metric,
            *(() if each.axis == LOCK else (each.axis, first.at.get(each.axis), second.at.get(each.axis))),
        )
        for each in summary.comparisons
        if each.verdict == "same"
        for first, second in [(cells[each.cells[0]], cells[each.cells[1]])]
    }
    if not unchanged:
        return
    for tracked in state.findings.values():
        if tracked.id not in reported and tracked.group in ("new", "known"):
            finding = tracked.finding
            key = (case_name(tracked.entry.summary.cell(finding.cells[1])), finding.metric)
            by_night = (
                tracked.entry.header.kind == entry.header.kind == "nightly" and not finding.known and key in unchanged
            )
            if by_night or (*key, finding.axis, finding.before, finding.after) in unchanged:
                tracked.gone = day

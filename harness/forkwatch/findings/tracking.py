"""Follows each finding of one machine through its runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from forkwatch.findings.known import entries_for, is_known
from forkwatch.model.axes import LOCK, axis_value
from forkwatch.model.configurations import Configuration, FindingKey, case_name
from forkwatch.model.history import Entry
from forkwatch.model.metrics import Metric
from forkwatch.model.planning import Block
from forkwatch.model.summary import Finding

Group = Literal["new", "known", "recovery", "change"]


@dataclass
class TrackedFinding:
    """One finding, through all the runs that report it."""

    key: FindingKey
    name: str  # of its case, as first seen
    finding: Finding
    entry: Entry
    first_seen: str
    known: bool
    sightings: list[tuple[Entry, Finding]] = field(default_factory=list)
    gone: str | None = None  # the day on which a later run found no such change

    @property
    def profiled(self) -> Finding | None:
        """The finding if it says where the time went, or else the newest one that does. A short run may not."""
        if self.finding.causes:
            return self.finding
        others = [finding for _, finding in self.sightings if finding.unexplained is not None]
        return max(reversed(others), key=lambda finding: bool(finding.causes), default=None)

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
    def group(self) -> Group:
        if self.gone or self.finding.kind == "improvement":
            return "recovery"
        if self.finding.kind == "regression" or self.finding.gated:
            return "known" if self.known else "new"
        return "change"


def track_findings(entries: Iterable[Entry], blocks: Sequence[Block]) -> list[TrackedFinding]:
    """`entries` are oldest first, and `blocks` are those of today's matrix file."""
    found: dict[FindingKey, TrackedFinding] = {}
    for entry in entries:
        _add_findings(found, entry)
        _mark_gone(found.values(), entry)
    _mark_known([*found.values()], blocks)
    return [*found.values()]


def _add_findings(found: dict[FindingKey, TrackedFinding], entry: Entry) -> None:
    for finding in entry.summary.findings:
        key = FindingKey.of(entry.summary, finding)
        name = case_name(entry.summary.cell(finding.cells[1]))
        tracked = found.setdefault(key, TrackedFinding(key, name, finding, entry, entry.header.day, finding.known))
        # Two blocks of a run may both find it. If it fails the run in either, it is not known.
        is_settled = bool(tracked.sightings) and tracked.entry is entry and tracked.finding.fails
        tracked.sightings.append((entry, finding))
        tracked.gone = None
        if not is_settled and (
            entry.header.policy.follows_matrix_file or not tracked.entry.header.policy.follows_matrix_file
        ):
            tracked.finding, tracked.entry, tracked.known = finding, entry, finding.known


def _mark_gone(findings: Iterable[TrackedFinding], entry: Entry) -> None:
    """Marks the regressions that this run has measured again, and not found."""
    if not (
        standing := [each for each in findings if each.group in ("new", "known") and each.sightings[-1][0] is not entry]
    ):
        return
    cells, unchanged = {cell.id: cell for cell in entry.summary.cells}, set[tuple[object, ...]]()
    for comparison in (each for each in entry.summary.comparisons if each.verdict == "same"):
        (first, second), axis = map(cells.__getitem__, comparison.cells), comparison.axis
        # A night compares locks; any other run compares the two values themselves.
        step = () if axis == LOCK else (axis, first.at.get(axis), second.at.get(axis))
        unchanged.add((Configuration.of(second).case, comparison.metric, *step))
    for tracked in standing:
        are_nights = entry.header.policy.keeps_baselines and tracked.entry.header.policy.keeps_baselines
        if tracked.key[:5] in unchanged or (are_nights and not tracked.finding.known and tracked.key[:2] in unchanged):
            tracked.gone = entry.header.day


def _mark_known(findings: list[TrackedFinding], blocks: Sequence[Block]) -> None:
    """Marks what the matrix file has come to list, and the commit behind a release's known hang."""
    for tracked in findings:
        finding = tracked.finding
        entries = entries_for(blocks, finding.scenario, finding.axis, finding.before, finding.after)
        # A night must test such an entry for itself.
        tracked.known |= not tracked.entry.header.policy.keeps_baselines and is_known(entries, finding.metric)
    known = {(t.finding.axis, s.signature) for t in findings if t.known for s in t.finding.symptoms[:1]}
    for tracked in (tracked for tracked in findings if tracked.finding.commit):
        tracked.known |= any((tracked.finding.axis, s.signature) in known for s in tracked.finding.symptoms[:1])

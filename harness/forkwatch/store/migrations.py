"""Fills in what older releases did not store, as their runs are read. The files themselves are never changed."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET

from forkwatch.model.axes import LAST_GOOD, LOCK
from forkwatch.model.nights import Baseline, Blamed, Night
from forkwatch.model.records import Cell, Header, Name
from forkwatch.model.summary import SearchRecord, Summary

_PURPOSE_IN_BLOCK = re.compile(r" (confirming .+|mixing locks|releases of \S+)$")


class _FirstBaseline(msgspec.Struct, omit_defaults=True):
    lock: Name
    trials: int = 0
    hangs: int = 0
    unsettled: bool = False
    blamed: dict[str, tuple[str, str, str, str | None]] = {}  # metric: package, before, after, signature


class _FirstNight(msgspec.Struct):
    night: str
    baselines: dict[str, _FirstBaseline]


def add_purposes(header: Header, cells: Iterable[Cell]) -> None:
    """Gives cells their `purpose` and `role`, which the first release wrote only into their names and labels."""
    if header.kind not in ("bisect", "narrow", "nightly"):
        return
    for cell in cells:
        if cell.purpose is UNSET and (match := _PURPOSE_IN_BLOCK.search(cell.block)):
            cell.purpose = match[1]
        if header.kind == "nightly" and cell.at.get(LOCK) == LAST_GOOD:
            cell.role = "baseline"


def add_gpus(header: Header, cells: Iterable[Cell]) -> None:
    """Tells cells how many GPUs their machine had, which older releases wrote only into the header."""
    for cell in cells:
        if cell.gpus is None:
            cell.gpus = len(header.machine.gpus)


def add_search_records(header: Header, summary: Summary) -> None:
    """Gives a summary its typed `night` or `searched`, which the first release wrote only as `search`."""
    if summary.search is None or summary.night or summary.searched:
        return
    if header.kind != "nightly":
        summary.searched = msgspec.convert(summary.search | {"undecided": summary.problems}, SearchRecord)
        return
    old = msgspec.convert(summary.search, _FirstNight)
    summary.night = Night(day=old.night)
    for key, each in old.baselines.items():
        blamed = [
            Blamed(metric=metric, package=package, before=before, after=after, signatures=(hang,) if hang else ())
            for metric, (package, before, after, hang) in each.blamed.items()
        ]
        summary.night.baselines[key] = Baseline(
            lock=each.lock, trials=each.trials, hangs=each.hangs, unsettled=each.unsettled, blamed=blamed
        )


def as_first_released(night: Night) -> dict[str, Any]:
    """Returns a night in the form of `search`, which programs still read."""
    baselines = {}
    for key, each in night.baselines.items():
        blamed = {b.metric: (b.package, b.before, b.after, next(iter(b.signatures), None)) for b in each.blamed}
        baselines[key] = _FirstBaseline(each.lock, each.trials, each.hangs, each.unsettled, blamed)
    return dict(msgspec.to_builtins(_FirstNight(night.day, baselines)))

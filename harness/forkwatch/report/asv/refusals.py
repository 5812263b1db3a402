"""Refuses the asv commands that would check out and build a view's commits, which are empty."""

import argparse
import contextlib
import re

from msgspec.structs import replace

from forkwatch.findings.commands import again
from forkwatch.model.axes import PYTHON
from forkwatch.model.summary import CellResult
from forkwatch.model.versions import version_order
from forkwatch.report.asv.series import NIGHT, Series
from forkwatch.report.asv.views import points_of


def _versions(arguments: argparse.Namespace) -> tuple[list[str], bool] | None:
    """Returns the versions that a command would build, if any, and whether they are the ends of a range."""
    if hasattr(arguments, "branch"):  # continuous
        return [version for version in (arguments.base, arguments.branch) if version], False
    if arguments.func.__self__.__name__ in ("Run", "Find") and arguments.range:
        ends = re.split(r"\.{2,3}", arguments.range.removesuffix("^!"))
        return ends, len(ends) == 2
    return None


def _likeliest(series: Series, versions: list[str], bench: str | list[str] | None) -> CellResult:
    """Returns the case that is meant: of the benchmarks asked for, the one that hangs most at those versions."""
    points = list(series.cells)
    with contextlib.suppress(re.error):
        points = points_of(series, [bench] if isinstance(bench, str) else bench or []) or points
    low, high = min(map(version_order, versions)), max(map(version_order, versions))
    point = max(points, key=lambda p: (low <= version_order(p.version) <= high, series.cells[p].hang_rate.count))
    return series.cells[point]


def _command(arguments: argparse.Namespace, series: Series | None, versions: list[str], *, is_range: bool) -> str:
    if series and series.axis == NIGHT:
        return "forkwatch nightly --as-of DAY"
    if not series or not all(re.fullmatch(r"\d[\w.+!]*", version) for version in versions):
        return "forkwatch matrix"
    if hasattr(arguments, "branch") and len(versions) == 1:  # continuous compares it with its parent
        earlier = [each for each in series.versions if version_order(each) < version_order(versions[0])]
        versions = earlier[-1:] + versions
    cell = _likeliest(series, versions, arguments.bench)
    cell = replace(cell, at={axis: value for axis, value in cell.at.items() if axis != series.axis})
    cell = replace(cell, as_of=None, replayed=None)
    if is_range and arguments.func.__self__.__name__ == "Find":
        return again(cell, command="bisect", more=[series.axis, *versions])
    if series.axis == PYTHON:
        return again(cell, more=["--python", ",".join(versions)])
    values = f">={versions[0]},<={versions[1]}" if is_range else f"={','.join(versions)}"
    return again(cell, more=["--vary", series.axis + values])


def refusal(arguments: argparse.Namespace, series: Series | None) -> str | None:
    """Returns why asv cannot carry out this command, with the command that does its job, or None if it can."""
    if (asked := _versions(arguments)) is None:
        return None
    return (
        "asv cannot install these releases: its commits only stand for them. Measure them with forkwatch, as below, "
        "and then `asv compare` shows them.\n" + _command(arguments, series, asked[0], is_range=asked[1])
    )

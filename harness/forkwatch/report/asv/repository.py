"""Writes a view's throw-away repository, with one tagged commit a version, dated as that release is."""

import contextlib
import datetime
from pathlib import Path
from typing import NamedTuple

from forkwatch.programs.git import run_git
from forkwatch.report.asv.series import Series

# asv lists only regressions that last to the end of a branch, so a second branch ends at the latest one. A rise in a
# rate comes first, or any later slowdown would take a hang that has since been mended off the list.
BRANCHES = ("main", "latest-regression")


class Commit(NamedTuple):
    hash: str
    time: int


def _noon(day: str) -> int | None:
    with contextlib.suppress(ValueError):
        return max(0, int(datetime.datetime.fromisoformat(f"{day}T12:00Z").timestamp()))
    return None


def _times(series: Series) -> dict[str, int]:
    """Returns each version's time. One with no known day takes that of the next release that has one.

    With no later one, it gets the day of the newest run, by which it had certainly been released.
    """
    times, later = {}, _noon(series.newest[:8]) or 0
    for number, version in reversed(list(enumerate(series.versions))):
        later = _noon(series.days.get(version, "")) or later
        times[version] = later + number  # so that releases of one day keep their order
    return dict(reversed(times.items()))


def write_repository(repository: Path, series: Series | None) -> dict[str, Commit]:
    repository.mkdir()
    run_git(repository, "init", "--quiet", "--template=", f"--initial-branch={BRANCHES[0]}")
    times, script = _times(series) if series else {"empty": 0}, ""
    for number, (version, time) in enumerate(times.items(), 1):
        script += f"commit refs/heads/{BRANCHES[0]}\nmark :{number}\n"
        script += f"committer forkwatch <> {time} +0000\ndata {len(version)}\n{version}\n"
        script += f"reset refs/tags/{version}\nfrom :{number}\n\n"
    regressions = (series.rate_regressions or series.regressions) if series else ()
    latest = max((number for number, version in enumerate(times, 1) if version in regressions), default=len(times))
    run_git(repository, "fast-import", "--quiet", script=f"{script}reset refs/heads/{BRANCHES[1]}\nfrom :{latest}\n\n")
    hashes = run_git(repository, "rev-list", "--reverse", f"refs/heads/{BRANCHES[0]}").decode().split()
    return {version: Commit(hash, time) for (version, time), hash in zip(times.items(), hashes, strict=True)}

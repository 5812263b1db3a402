"""What one night hands to the next."""

from typing import Annotated

from msgspec import Struct

from forkwatch.model.records import Name
from forkwatch.model.text import VERBATIM, Composed, Verbatim


class Blamed(Struct, frozen=True, kw_only=True):
    """A release that was shown to cause a regression. It may not explain any lock but `lock`."""

    metric: Composed
    package: Verbatim
    before: Verbatim
    after: Verbatim
    signatures: tuple[Verbatim, ...] = ()
    lock: Name | None = None


class Baseline(Struct, kw_only=True, omit_defaults=True):
    lock: Name
    trials: int = 0  # over every night with this lock and this setup
    hangs: int = 0
    unsettled: bool = False  # its cell did not pass, so it is measured in full again
    setup: Verbatim = ""  # a digest of the script and the block's settings
    anchor: Name | None = None  # an older lock that stays put, so that small slowdowns add up against it
    blamed: list[Blamed] = []  # for the regressions that keep the baseline from moving
    accepted: list[Blamed] = []  # known hangs and failures that this lock itself has


class Night(Struct, kw_only=True):
    day: Verbatim
    baselines: dict[Verbatim, Baseline] = {}
    unread: list[str] = []  # why earlier nights could not be read. With any, later nights pass over this one
    first: list[Verbatim] = []  # the cells that had no baseline
    excused: Annotated[
        dict[str, list[str]], VERBATIM
    ] = {}  # by cell: the signatures that a known regression was shown to cause


def block_of(key: str) -> str:
    """Returns the block that a baseline belongs to. Its key is the block's name and a digest."""
    return key.rpartition("-")[0]

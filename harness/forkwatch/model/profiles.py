"""Where the time of a step went, in a trial that was run to find that out."""

from typing import Literal

from msgspec import Struct

from forkwatch.model.evidence import Frame
from forkwatch.model.records import Outcome, Seconds
from forkwatch.model.text import Setting, Verbatim

PartKind = Literal["import", "process", "sleep", "function"]


class Part(Struct, frozen=True, array_like=True):
    """`name` is a module, or else the package and function that `where` is in. It is the same in other releases."""

    kind: PartKind
    name: str
    what: str
    where: Frame | None
    seconds: Seconds


class Profile(Struct, kw_only=True):
    cell: Verbatim
    step: Setting
    outcome: Outcome
    seconds: Seconds = 0.0
    parts: list[Part] = []


class Cause(Struct, kw_only=True):
    """One part of a difference in time."""

    kind: PartKind
    what: str
    where: str
    before: Seconds
    after: Seconds

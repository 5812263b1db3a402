"""Where a job's start-up went: the document that `profile` writes. docs/times.md defines its fields."""

from typing import Literal

from msgspec import Struct

SavingKind = Literal["reimport", "bytecode", "late rank", "retries"]
LATE_LAUNCH = "launch"  # the `what` of a rank that is late because another rank started it


class Stretch(Struct, kw_only=True):
    """All of a job's critical path that one thread spent on one thing."""

    who: str
    what: str
    where: str
    seconds: float
    start: float
    state: Literal["working", "waiting", ""]
    phase: str = ""
    via: str = ""  # the line in another package that pulled an import in
    lead: float | None = None  # seconds by which another worker was done sooner
    pid: int | None = None


class Saving(Struct, kw_only=True):
    kind: SavingKind
    seconds: float  # at most
    who: str
    where: str = ""
    what: str = ""


class JobProfile(Struct, kw_only=True):
    """What `profile --json` writes."""

    seconds: float
    until: str  # what ended it
    critical_path: list[Stretch]
    phases: dict[str, float]
    savings: list[Saving]
    missing: list[str] = []

"""What `watch` was asked to do, and what it knows of the job."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from forkwatch.watch.deadlines import Limits
from forkwatch.watch.job import Job
from forkwatch.watch.output import Files

if TYPE_CHECKING:
    from forkwatch.watch.journal import Journal


class Request(NamedTuple):
    command: Sequence[str]
    limits: Limits
    files: Files
    keep_going: bool


class Watched(NamedTuple):
    request: Request
    job: Job
    journal: "Journal | None"
    watcher: int  # our own process id

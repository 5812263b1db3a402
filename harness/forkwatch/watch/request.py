"""What `watch` was asked to do, and what it knows of the job."""

from collections.abc import Sequence
from typing import NamedTuple

from forkwatch.watch.deadlines import Limits
from forkwatch.watch.job import Job
from forkwatch.watch.journal import Journal
from forkwatch.watch.telling import Files


class Request(NamedTuple):
    command: Sequence[str]
    limits: Limits
    files: Files
    keep_going: bool


class Watched(NamedTuple):
    request: Request
    job: Job
    journal: Journal | None
    watcher: int  # our own process id

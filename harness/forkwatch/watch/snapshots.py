"""Takes and explains one snapshot in a helper, so that the watcher goes on following the job, whatever happens."""

import marshal
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from forkwatch.watch.helpers import start_helper
from forkwatch.watch.job import Job


class Explanation(NamedTuple):
    text: str
    markdown: str = ""
    json: str = ""  # empty if there is no evidence
    has_other_nodes: bool = False
    signature: str = ""
    is_whole: bool = False  # every stack was read in time


def no_evidence(why: str) -> Explanation:
    return Explanation(
        text=f"There is no evidence, because {why}.\n", markdown=f"There is no evidence, because {why}.\n"
    )


class SnapshotTask:
    def __init__(self, job: Job, explain: Callable[[], Explanation], seconds: float) -> None:
        self._job, self._explain = job, explain
        self.began = time.monotonic()
        self._give_up = self.began + seconds
        self._answer = os.fdopen(os.memfd_create("explanation"), "w+b")  # in memory, since the disk may be full
        self._pid = start_helper(self._work, [self._answer.fileno()])
        job.helpers.add(self._pid)
        self.cpu = 0.0

    def _work(self) -> None:
        try:
            explanation = self._explain()
        except Exception as error:
            explanation = no_evidence(f"of a fault in forkwatch ({type(error).__name__}: {error!s:.200})")
        self._answer.write(marshal.dumps((sum(os.times()[:4]), *explanation)))
        self._answer.flush()

    def result(self) -> Explanation | None:
        """Returns the explanation once the helper has ended, or its time has."""
        if self._pid in self._job.helpers and time.monotonic() < self._give_up:
            return None
        try:
            self._answer.seek(0)
            self.cpu, *fields = marshal.loads(self._answer.read())
            explanation = Explanation(*fields)
        except EOFError:
            explanation, self.cpu = no_evidence("reading it did not end in time"), time.monotonic() - self.began
        self.abandon()
        return explanation

    def wait(self, tick: Callable[[], None]) -> Explanation:
        while (explanation := self.result()) is None:
            time.sleep(0.01)
            self._job.reap()
            tick()
        return explanation

    def abandon(self) -> None:
        self._job.end_helper(self._pid)
        self._answer.close()

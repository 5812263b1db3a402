"""Guesses whether a trial is stuck, and notices when it runs away. A guess steers the schedule, never an outcome."""

import time
from dataclasses import dataclass, field

from forkwatch.evidence import procfs

MOST_PROCESSES = 1000
_IDLE_BELOW = 0.3


@dataclass
class Activity:
    idle: bool = False
    memory: int = 0
    pids: set[int] = field(default_factory=set)  # as the trial sees them
    spent: dict[int, float] = field(default_factory=dict)  # CPU seconds by process, as last seen
    _cpu: float = 0.0
    _queued: dict[int, float] = field(default_factory=dict)
    _at: float | None = None

    def sample(self, root: int) -> None:
        now, (proc, tree) = time.monotonic(), procfs.own_view(root)
        members = tree[1:]
        cpu = sum(entry.cpu for entry in members) + sum(entry.reaped_cpu for entry in tree)
        queued = {entry.pid: procfs.seconds_queued(entry.pid, proc) for entry in members}
        self.pids = {entry.pid for entry in members if entry.state != "Z"}
        self.spent |= {entry.pid: entry.cpu for entry in members}
        self.memory = sum(procfs.private_memory(entry.pid, proc) for entry in members)
        if self._at is not None:
            # On a crowded machine a busy trial gets little CPU, so the time that it queued for one counts too.
            wanted = cpu - self._cpu + sum(seconds - self._queued.get(pid, 0.0) for pid, seconds in queued.items())
            self.idle = wanted < _IDLE_BELOW * (now - self._at) and (
                self.idle or not any(procfs.has_runnable_thread(entry.pid, proc) for entry in members)
            )
        self._cpu, self._queued, self._at = cpu, queued, now

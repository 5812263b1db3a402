"""Guesses whether a trial is stuck, and notices when it runs away. A guess steers the schedule, never an outcome."""

import time
from dataclasses import dataclass, field

from forkwatch.evidence import procfs

MOST_PROCESSES = 1000
_IDLE_BELOW, _BUSY_ABOVE = 0.25, 0.5


@dataclass
class Activity:
    idle: bool = False
    memory: int = 0
    pids: set[int] = field(default_factory=set)  # as the trial sees them
    _cpu: float = 0.0
    _at: float | None = None

    def sample(self, root: int) -> None:
        now, (proc, tree) = time.monotonic(), procfs.own_view(root)
        members = tree[1:]
        cpu = sum(entry.cpu for entry in members) + sum(entry.reaped_cpu for entry in tree)
        self.pids = {entry.pid for entry in members if entry.state != "Z"}
        self.memory = sum(procfs.private_memory(entry.pid, proc) for entry in members)
        if self._at is not None:
            share = (cpu - self._cpu) / (now - self._at)
            if share > _BUSY_ABOVE:
                self.idle = False
            elif share < _IDLE_BELOW and not self.idle:
                # On a crowded machine a busy trial gets little CPU too, but some thread of it is then runnable.
                self.idle = not any(procfs.has_runnable_thread(entry.pid, proc) for entry in members)
        self._cpu, self._at = cpu, now

"""What a run may use, and how it learns that it must end."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from forkwatch.environments.cache import Cache
from forkwatch.runner.session import Options
from forkwatch.trial.resources import usable_cores, usable_memory


@dataclass
class Limits:
    slots: int
    memory: int  # for all the trials in flight
    until: float = math.inf  # on the monotonic clock
    interrupted: threading.Event = field(default_factory=threading.Event)
    cut_short: bool = False  # some trials that were wanted have not run

    @classmethod
    def of(cls, options: Options) -> Self:
        limits = cls(options.jobs or usable_cores(), usable_memory() // 2)
        if options.budget:
            summing_up = min(2.0, options.budget / 10)
            limits.until = time.monotonic() + options.budget - summing_up
        return limits

    @property
    def must_stop(self) -> bool:
        return self.interrupted.is_set() or self.cut_short or time.monotonic() >= self.until

    @property
    def out_of_budget(self) -> bool:
        return self.cut_short and not self.interrupted.is_set()


@contextlib.contextmanager
def stop_on_signal_or_budget(limits: Limits, cache: Cache) -> Iterator[None]:
    """Sets flags when a signal comes or the budget ends. An exception could land in the middle of a write."""

    def notice(*_: object) -> None:
        limits.interrupted.set()
        cache.cancelled.set()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, notice) for number in numbers if in_main}
    timer = threading.Timer(min(limits.until - time.monotonic(), threading.TIMEOUT_MAX), cache.cancelled.set)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)

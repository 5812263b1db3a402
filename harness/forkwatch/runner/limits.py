"""What a run may use, and how it learns that it must end."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from forkwatch.environments.cache import Cache


@dataclass
class Limits:
    slots: int
    memory: int  # for all the trials in flight
    until: float = float("inf")  # on the monotonic clock
    interrupted: threading.Event = field(default_factory=threading.Event)


@contextlib.contextmanager
def noticing_the_end(limits: Limits, cache: Cache) -> Iterator[None]:
    """Signals and the budget set flags. An exception could land in the middle of a write."""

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

"""Works out whom a signal was meant for, so that the job gets it just as it would have without us.

A signal does not say whether it was sent to one process, to a process group, or to every process of a job, as Slurm
sends it. So two idle helpers note the signals that they receive: one in our process group, and one outside it.
"""

import os
import signal
import time
from typing import Literal

from forkwatch.watch.helpers import shared_numbers, start_helper

PASSED_ON = frozenset(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
STOPPING = frozenset((signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU))
Audience = Literal["process", "group", "everyone"]
_SENT_BY_KERNEL = 0x80
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *STOPPING)
_SPREAD = 0.1  # seconds in which one signal reaches all of the processes that it is meant for


def is_about_us(info: signal.struct_siginfo) -> bool:
    """Returns whether a signal only reports on our own doing: a child of ours, or a write to a closed pipe."""
    return info.si_pid == os.getpid() or (info.si_signo == signal.SIGCHLD and info.si_code > 0)


def stop_as_by(number: int) -> bool:
    """Stops this process until it is continued. Returns False if the kernel ignores that, as no shell could wake it."""
    if signal.getsignal(number) == signal.SIG_IGN:
        return True
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    return signal.SIGCONT in signal.sigpending()


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


class Witnesses:
    """Make these once PASSED_ON is blocked. `pids` is in the order in which to end them.

    In a process group of its own, `job_group`, a job outlives a SIGTERM to ours for long enough to be read. But a
    terminal's keys and a shell's job control work on the group, so with a terminal it stays in ours.
    """

    def __init__(self) -> None:
        self._inside, self._outside = shared_numbers(signal.NSIG), shared_numbers(signal.NSIG)
        self._watcher = os.getpid()
        self.job_group: int | None = None
        self.pids: list[int] = []
        if not _has_terminal():
            # A helper leads the group, because a leader cannot call setsid(), and the job may want to.
            self.job_group = start_helper(lambda: self._note_signals(shared_numbers(signal.NSIG)))
            os.setpgid(self.job_group, 0)
            self.pids.append(self.job_group)
        self._read_end, self._write_end = os.pipe()
        try:
            inside = start_helper(self._stay_inside, [self._write_end])
            outside = start_helper(self._stay_outside, [self._read_end])
        finally:
            os.close(self._read_end)
            os.close(self._write_end)
        os.setpgid(outside, 0)
        self.pids += [outside, inside]

    def audience(self, info: signal.struct_siginfo, received: float) -> Audience:
        if info.si_code == _SENT_BY_KERNEL and info.si_signo in _FROM_TERMINAL:
            return "group"
        time.sleep(max(0.0, received + _SPREAD - time.monotonic()))
        if self._outside[info.si_signo] > received - 5 * _SPREAD:
            return "everyone"
        return "group" if self._inside[info.si_signo] > received - 5 * _SPREAD else "process"

    def _note_signals(self, times: "memoryview[float]") -> None:
        while os.getppid() == self._watcher:
            if info := signal.sigtimedwait(PASSED_ON, 0.25):
                times[info.si_signo] = time.monotonic()

    def _stay_inside(self) -> None:
        self._note_signals(self._inside)
        time.sleep(_SPREAD)
        os.write(self._write_end, b"only the watcher died")

    def _stay_outside(self) -> None:
        """Also kills the job's group if ours was killed, since SIGKILL gives the watcher no chance to pass it on."""
        self._note_signals(self._outside)
        if not os.read(self._read_end, 1) and self.job_group:
            os.killpg(self.job_group, signal.SIGKILL)

"""What to try first when a trial may have gone wrong only because of how it was run."""

import re

from forkwatch.evidence.roles import is_busy
from forkwatch.evidence.rules.case import Case

_RECENT = 0.3  # of a trial's time


def advice_for_hang(case: Case) -> str:
    """Returns advice for a hang that no rule explains, if the job showed signs of progress at its deadline."""
    snapshot = case.snapshot
    if not snapshot.processes and not snapshot.missing:
        sign = "It did end, though too late"
    elif snapshot.silence is not None and snapshot.silence < _RECENT:
        sign = "It was still printing at its deadline"
    elif any(is_busy(thread) for process in snapshot.processes for thread in process.threads):
        sign = "It was still using the CPU at its deadline"
    elif snapshot.written:
        sign = "It was still writing at its deadline"
    else:
        return ""
    step = f", or a longer deadline for the step {snapshot.step!r}" if snapshot.step else ""
    return f"{sign}, so it may only be slow. First try a longer --timeout{step}."


def advice_for_failure(case: Case) -> str:
    if missing := re.search(r"No module named '?([\w.]+)", case.snapshot.output.strip().rpartition("\n")[2]):
        package, dot, _ = missing[1].partition(".")
        if not dot:
            return f"Install the package that provides it: --with {package}, if the package has the module's name."
    return ""

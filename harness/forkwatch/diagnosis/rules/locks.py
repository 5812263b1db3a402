"""The rule for a file lock whose holder is waiting for the process that wants it."""

from forkwatch.diagnosis.case import Case
from forkwatch.diagnosis.claims import Match, derived, guessed
from forkwatch.snapshot.roles import callers_frame, stable_name


def lock_held_by_a_waiter(case: Case) -> Match | None:
    for link, _, _, frames in case.waiters("lock poll", "file lock"):
        if case.loop_at(link):
            cause = guessed("polling_for_a_lock") if link.wait == "lock poll" else derived("file_lock_cycle")
            return Match(cause, (stable_name(callers_frame(frames)),))
    return None

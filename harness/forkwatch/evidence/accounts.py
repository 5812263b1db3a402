"""Turns evidence into an account: a kind, a signature, a diagnosis if a rule fits, and a short explanation."""

import hashlib

from forkwatch.evidence.advice import advice_for_failure, advice_for_hang
from forkwatch.evidence.collectives import rank_names
from forkwatch.evidence.roles import is_busy, stable_name
from forkwatch.evidence.rules import diagnose
from forkwatch.evidence.rules.case import Case, Waiter
from forkwatch.evidence.rules.errors import cannot_be_pickled, root_cause
from forkwatch.evidence.rules.pools import missing_main_guard
from forkwatch.evidence.stacks import parse_dump
from forkwatch.evidence.tracebacks import without_specifics
from forkwatch.evidence.wording import explain_failure, explain_hang
from forkwatch.model.evidence import Account, Frame, Snapshot
from forkwatch.model.words import signal_name

_MOST_FRAMES = 80


def _signature(*key: str) -> str:
    return hashlib.sha256("\n".join(key).encode(errors="replace")).hexdigest()[:10]


def _kind(case: Case) -> str:
    if any(is_busy(thread) for waiter in case.waiters() for thread in waiter.process.threads):
        return "spinning"
    if case.snapshot.started or any(waiter.thread.wakeups for waiter in case.waiters()):
        return "polling"
    return "blocked"


def _public_frame(frames: list[Frame]) -> Frame | None:
    """Returns the innermost frame outside the standard library.

    If that is a package's private helper, its public caller is returned, because a release may rename the helper.
    """
    outside = [frame for frame in frames if frame.origin != "stdlib"]
    if not outside:
        return None
    frame = outside[0]
    if len(outside) > 1 and frame.origin == "package":
        caller = outside[1]
        same_package = frame.file.split("/")[0] == caller.file.split("/")[0]
        if same_package and _is_private(frame) and not _is_private(caller):
            return caller
    return frame


def _is_private(frame: Frame) -> bool:
    return frame.function.startswith("_") and not frame.function.endswith("__")


def _chain_key(case: Case) -> list[str]:
    """Returns what identifies a wait chain: its start below any launchers, its ends and the links that close a loop.

    The links in between are left out, because they change with the start method and the Python version.
    """
    ends, key = case.ends(), set()
    for link, process, thread, frames in case.waiters():
        is_start = all(map(case.is_launcher, case.path_to(link)[:-1])) and not case.is_launcher(link)
        if is_start or link in ends or case.loop_at(link):
            places = dict.fromkeys(map(stable_name, (_public_frame(frames) or link.frame, *link.user[:1])))
            place = " ".join(places) or process.name
            # A polling loop may be caught asleep or awake, and on any of its lines.
            looping = link.wait in ("running", "sleep")
            key.add(f"loop {place}" if looping else f"{link.wait} {place} {thread.line_digest}")
    return sorted(key)


def _chain_title(case: Case) -> str:
    """Returns a title for a hang that no rule explains: what the thread at the end of the wait chain is doing."""
    if not case.chain:
        return "it ended just after its deadline"
    if (merged := case.graph.ranks) and all(ranks.collective for ranks in merged):
        names = " and ".join(list(dict.fromkeys(ranks.collective for ranks in merged))[:3])
        numbers = [number for ranks in merged for number in ranks.numbers]
        return f"{rank_names(numbers)} {'wait' if len(numbers) > 1 else 'waits'} in {names}"
    ends = case.ends() or [link for link in case.chain if not link.cycle][-1:]
    last = min(reversed(ends), key=lambda link: ((link.pid, link.tid) in case.graph.moving, not link.user))
    wait, who = case.wait_at(last), f"each of {last.who}" if len(last.ranks) > 1 else last.who
    if wait.preposition and last.frame and last.frame.function:
        return f"{who} {wait.text_before_location} {last.frame.function}".strip()
    return f"{who} {wait.text}".strip()


def _involves_a_fork_or_a_package(waiter: Waiter) -> bool:
    is_in_package = bool(waiter.link.frame and waiter.link.frame.origin == "package")
    return not waiter.link.ranks and (is_in_package or (waiter.process.forked and waiter.process.python))


def account_for_hang(snapshot: Snapshot, *, had_deadline: bool = False, use_rules: bool = True) -> Account:
    """Returns the account of a hang. Its signature comes from the rule that fits, or else from the wait chain."""
    case = Case(snapshot)
    found = diagnose(case) if use_rules else None
    diagnosis = found.diagnosis if found else None
    advice = advice_for_hang(case) if had_deadline and not diagnosis else ""
    return Account(
        signature=_signature(*(found.key if found else _chain_key(case))),
        outcome="hang",
        kind=_kind(case),
        title=found.title if found else _chain_title(case),
        explanation="\n".join(filter(None, [advice, explain_hang(case, diagnosis)])),
        advice=advice,
        has_remedies=any(map(_involves_a_fork_or_a_package, case.waiters())),
        chain=case.chain,
        diagnosis=diagnosis,
        snapshot=snapshot,
    )


def account_for_failure(
    snapshot: Snapshot, exit: int | None, limit: str | None, fatal_dump: str, folder: str = ""
) -> Account:
    """Returns the account of an error or a crash. Its signature comes from the exception or signal, and the frame."""
    case = Case(snapshot)
    frames, found, later = [], missing_main_guard(case), []
    if limit:
        title, key = f"stopped for using {limit}", without_specifics(limit)
    elif exit is not None and exit < 0:
        title = key = f"killed by {signal_name(-exit)}"
        dumps = parse_dump(f"{fatal_dump}\n{snapshot.output}".partition("Fatal Python error")[2])
        frames = dumps[0].frames if dumps else []
    elif case.tracebacks:
        first, last = root_cause(case.tracebacks, folder), case.tracebacks[-1]
        title, key, frames = first.headline, first.exception, first.frames
        later = [] if first is last else [(f"Then: {last.headline}", last.frames)]
        found = found or cannot_be_pickled(first, case.tracebacks, folder)
    else:
        lines = snapshot.output.strip().splitlines()
        last_line = lines[-1][:200] if lines else ""
        title = f"exit status {exit}: {last_line}" if last_line else f"exit status {exit}"
        key = f"{exit} {without_specifics(last_line)}"
    outcome = "error" if exit and exit > 0 and not limit else "crash"
    advice, diagnosis = advice_for_failure(case), found.diagnosis if found else None
    return Account(
        signature=_signature(*found.key) if found else _signature(key, stable_name(frames[0] if frames else None)),
        outcome=outcome,
        kind=outcome,
        title=title,
        explanation=f"{explain_failure([(title, frames), *later], diagnosis)}\n{advice}".rstrip(),
        advice=advice,
        traceback=frames[:_MOST_FRAMES],
        diagnosis=diagnosis,
        snapshot=snapshot,
    )

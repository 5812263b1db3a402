"""Evidence becomes an account: a kind, a signature, a diagnosis where one fits, and a few lines to read."""

import hashlib
import signal

from forkwatch.evidence.chain import wait_chain
from forkwatch.evidence.rules import diagnose
from forkwatch.evidence.rules.case import Case
from forkwatch.evidence.rules.pools import missing_main_guard
from forkwatch.evidence.stacks import parse_dump
from forkwatch.evidence.tracebacks import without_specifics
from forkwatch.evidence.tree import is_busy, stable_name
from forkwatch.evidence.wording import explain_failure, explain_hang
from forkwatch.model.evidence import Account, Frame, Snapshot


def _signature(*key: str) -> str:
    return hashlib.sha256("\n".join(key).encode(errors="replace")).hexdigest()[:10]


def _kind(case: Case) -> str:
    if any(is_busy(thread) for waiter in case.waiters() for thread in waiter.process.threads):
        return "spinning"
    return "polling" if case.snapshot.started or any(w.thread.wakeups for w in case.waiters()) else "blocked"


def _public_frame(frames: list[Frame]) -> Frame | None:
    """The innermost frame outside the standard library, but for a private helper, which a release may rename."""
    frame, caller = [*(frame for frame in frames if frame.origin != "stdlib"), None, None][:2]
    if frame and caller and frame.origin == "package" and frame.file.split("/")[0] == caller.file.split("/")[0]:
        return caller if _is_private(frame) and not _is_private(caller) else frame
    return frame


def _is_private(frame: Frame) -> bool:
    return frame.function.startswith("_") and not frame.function.endswith("__")


def _chain_key(case: Case) -> list[str]:
    """The ends of the chain, and where it starts. What lies between changes with the start method and the Python."""
    depths = [link.depth for link in case.chain[1:]] + [0]
    ends = {id(link) for link, following in zip(case.chain, depths, strict=False) if following <= link.depth}
    key = set()
    for link, process, thread, frames in case.waiters():
        if link.depth == 0 or id(link) in ends or case.closes_a_cycle(link):
            place = stable_name(_public_frame(frames) or link.frame) or process.name
            # A loop is caught now asleep, now awake, and on any of its lines.
            looping = link.wait in ("running", "sleep")
            key.add(f"loop {place}" if looping else f"{link.wait} {place} {thread.line_digest}")
    return sorted(key)


def account_for_hang(snapshot: Snapshot) -> Account:
    case = Case(snapshot, wait_chain(snapshot))
    found = diagnose(case)
    if found:
        title = found.title
    elif case.chain:
        last = next(link for link in reversed(case.chain) if not link.cycle)
        title = f"{last.who} {last.text} {last.frame.function if last.frame and last.text.endswith(' in') else ''}"
    else:
        title = "it ended just after its deadline"
    return Account(
        signature=_signature(*(found.key if found else _chain_key(case))),
        outcome="hang",
        kind=_kind(case),
        title=title.strip().removesuffix(" in").rstrip(","),
        explanation=explain_hang(case, found.diagnosis if found else None),
        chain=case.chain,
        diagnosis=found.diagnosis if found else None,
        snapshot=snapshot,
    )


def account_for_failure(snapshot: Snapshot, exit: int | None, limit: str | None, fatal_dump: str) -> Account:
    """Groups an error by its exception and frame, and a crash by its signal and frame."""
    case = Case(snapshot, [])
    frames, found = [], missing_main_guard(case)
    if limit:
        title, key = f"stopped for using {limit}", without_specifics(limit)
    elif exit is not None and exit < 0:
        title = key = f"killed by {signal.Signals(-exit).name if -exit in set(signal.Signals) else f'signal {-exit}'}"
        dumps = parse_dump(f"{fatal_dump}\n{snapshot.output}".partition("Fatal Python error")[2])
        frames = dumps[0].frames if dumps else []
    elif case.tracebacks:
        last = case.tracebacks[-1]
        title, key, frames = f"{last.exception}: {last.message[:200]}".rstrip(": "), last.exception, last.frames
    else:
        said = next(reversed(snapshot.output.strip().splitlines()), "")[:200]
        title = f"exit status {exit}{f': {said}' if said else ''}"
        key = f"{exit} {without_specifics(said)}"
    return Account(
        signature=_signature(*found.key) if found else _signature(key, stable_name(frames[0] if frames else None)),
        outcome="error" if exit and exit > 0 and not limit else "crash",
        kind="error" if exit and exit > 0 and not limit else "crash",
        title=title,
        explanation=explain_failure(title, frames, found.diagnosis if found else None),
        diagnosis=found.diagnosis if found else None,
        snapshot=snapshot,
    )

"""Rules for a rank that has not come to a collective, and what all rules on ranks share."""

from forkwatch.diagnosis.case import Case
from forkwatch.diagnosis.claims import Match, derived, seen
from forkwatch.diagnosis.ranks import Ranks, unseen_ranks
from forkwatch.model.evidence import Process
from forkwatch.snapshot.collectives import is_spinning_on_gpu
from forkwatch.snapshot.roles import informative_frame, own_frames, stable_name

MAKING_A_GROUP = ("new_group", "new_subgroups", "new_subgroups_by_enumeration", "split_group")
_AT_WORK = 0.1  # of a core


def _waiting(case: Case) -> list[Ranks]:
    return [ranks for ranks in case.graph.ranks if ranks.collective]


def places_of(merged: list[Ranks]) -> tuple[str, ...]:
    """Returns where the ranks are, but not which are where: that may change from trial to trial."""
    places = set()
    for ranks in merged:
        frame = ranks.user[0] if ranks.user else informative_frame(own_frames(ranks.process, ranks.thread))
        places.add(f"{ranks.collective} {stable_name(frame)} {ranks.thread.line_digest}")
    return tuple(sorted(places))


def _numbers(merged: list[Ranks]) -> tuple[int, ...]:
    return tuple(number for ranks in merged for number in ranks.numbers)


def _has_remote_peer(process: Process) -> bool:
    return any(channel.mode == "connected" and not channel.peer for channel in process.channels)


def is_standstill(case: Case) -> bool:
    """Returns whether every rank is here and waits in a collective, and no data is on its way between them."""
    merged = case.graph.ranks
    if not merged or unseen_ranks(case.tree) or not all(ranks.collective for ranks in merged):
        return False
    processes = [process for process in case.tree.processes.values() if process.rank is not None]
    if not any(process.world_size for process in processes) and any(map(_has_remote_peer, processes)):
        return False
    threads = [thread for process in processes for thread in process.threads]
    is_gpu = any(is_spinning_on_gpu(ranks.thread) for ranks in merged)  # NCCL's own threads spin too
    is_waking = any(ranks.thread.wakeups and ranks.collective not in MAKING_A_GROUP for ranks in merged)
    return is_gpu or not (is_waking or any(thread.cpu > _AT_WORK for thread in threads))


def rank_is_gone(case: Case) -> Match | None:
    alive = {process.inner_pid for process in case.tree.processes.values() if process.state != "Z"}
    joined = {group.rank: group.pid for group in case.snapshot.groups if group.rank is not None}
    gone = {rank: pid for rank in unseen_ranks(case.tree) if (pid := joined.get(rank)) and pid not in alive}
    if not gone or not (waiting := _waiting(case)):
        return None
    codes = {each.pid: each.exit for each in case.snapshot.exits}
    codes |= {each.inner_pid: each.exit for each in case.tree.processes.values() if each.exit is not None}
    observed = [
        seen("rank_exited", rank=rank, exit=codes[pid]) if pid in codes else seen("rank_ended", rank=rank)
        for rank, pid in list(gone.items())[:3]
    ]
    observed += [seen("last_error", error.frames[0], error=error) for error in case.tracebacks[-1:]]
    return Match(derived("rank_is_gone", ranks=tuple(gone)), places_of(waiting), observed)


def rank_is_elsewhere(case: Case) -> Match | None:
    waiting, odd = _waiting(case), [ranks for ranks in case.graph.ranks if not ranks.collective]
    if not waiting or not odd:
        return None
    stuck = [ranks for ranks in odd if (ranks.process.pid, ranks.thread.tid) not in case.graph.moving]
    roots = {ranks.process.pid for ranks in stuck or odd}
    ends = {id(link) for link in case.ends() if case.path_to(link)[0].pid in roots}
    sinks = [waiter for waiter in case.waiters() if id(waiter.link) in ends]
    # A thread that runs or polls may be caught on any of its lines.
    places = {
        stable_name(next(iter(w.link.user), w.link.frame)) if w.node in case.graph.moving else w.place for w in sinks
    }
    where = next((next(iter(w.link.user), w.link.frame) for w in sinks if w.node not in case.graph.moving), None)
    place = where.place if where else ""
    cause = derived("rank_is_elsewhere", ranks=_numbers(stuck or odd), others=_numbers(waiting), place=place)
    return Match(cause, tuple(sorted(places)), is_cause=bool(stuck))

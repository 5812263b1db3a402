"""Orders a plan that is too large for the disk into stages, each of whose environments fit there together."""

import hashlib
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from forkwatch.model.planning import Job, Plan
from forkwatch.model.records import Pair
from forkwatch.plan.groups import connected

Size = Callable[[Iterable[Job]], int]  # the bytes that these jobs' environments take up together


def cut_to_fit(plan: Plan, size: Size, limit: float) -> Plan:
    """Returns the plan with each chain of comparisons cut into pieces that fit.

    Both arms of a comparison must be measured together, so the cell at a cut is measured in each piece, as a copy.
    """
    jobs = {job.cell.id: job for job in plan.jobs}
    ordered, renamed, seen = list(plan.jobs), {}, set[str]()
    for group in connected(plan):
        for number, piece in enumerate(_pieces(group.pairs, jobs, size, limit)):
            members = dict.fromkeys(cell for pair in piece for cell in pair.cells)
            copies = {cell: _copy(jobs[cell], number) for cell in members if cell in seen}
            seen.update(members)
            for cell, copy in copies.items():
                ordered.insert(ordered.index(jobs[cell]) + 1, copy)
            for pair in piece:
                first, second = (copies[cell].cell.id if cell in copies else cell for cell in pair.cells)
                renamed[pair] = replace(pair, cells=(first, second))
    return Plan(tuple(ordered), tuple(renamed[pair] for pair in plan.pairs))


def _pieces(pairs: Iterable[Pair], jobs: dict[str, Job], size: Size, limit: float) -> list[list[Pair]]:
    pieces: list[list[Pair]] = []
    for pair in pairs:
        if pieces and size(jobs[cell] for each in (*pieces[-1], pair) for cell in each.cells) <= limit:
            pieces[-1].append(pair)
        else:
            pieces.append([pair])
    return pieces


def _copy(job: Job, piece: int) -> Job:
    id = hashlib.sha256(f"{job.cell.id} {piece}".encode()).hexdigest()[:8]
    return replace(job, cell=replace(job.cell, id=id, copy_of=job.cell.id))


def stages_of(plan: Plan, size: Size, limit: float) -> list[Plan]:
    """Returns plans to measure one after another. Each group of cells joins the stage that holds most of its needs."""
    stages: list[Plan] = []
    for group in connected(plan):
        together = {n: size((*stage.jobs, *group.jobs)) for n, stage in enumerate(stages)}
        added = {n: total - size(stages[n].jobs) for n, total in together.items()}
        if fitting := [n for n, total in together.items() if total <= limit or not added[n]]:
            best = min(fitting, key=added.__getitem__)
            stages[best] = Plan((*stages[best].jobs, *group.jobs), (*stages[best].pairs, *group.pairs))
        else:
            stages.append(group)
    return stages

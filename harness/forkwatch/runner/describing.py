"""A planned cell, with what resolving its environment has shown."""

from collections.abc import Mapping, Sequence

import msgspec

from forkwatch.environments.resolving import Resolution
from forkwatch.model.errors import Unavailable
from forkwatch.model.locks import lock_name
from forkwatch.model.metrics import is_version_axis
from forkwatch.model.planning import Job
from forkwatch.model.records import Cell
from forkwatch.plan.values import requirement_name

Prospect = Resolution | Unavailable | str  # the last is why the cell is skipped

# Shown with every cell that holds them, whether or not they were asked for by name.
_WATCHED = ("torch", "pytorch-lightning", "lightning", "ray")


def describe_cells(
    jobs: Sequence[Job], prospects: Mapping[str, Prospect], isolation: str, *, cancelled: bool
) -> list[Cell]:
    cells = [_described(job, prospects[job.cell.id], isolation, cancelled) for job in jobs]
    pythons = {job.recipe.python: cell.python for job, cell in zip(jobs, cells, strict=True) if cell.lock}
    for job, cell in zip(jobs, cells, strict=True):
        # A cell that cannot run is listed beside its twins, under 3.9.18 rather than 3.9.
        if not cell.lock and (python := pythons.get(job.recipe.python)):
            cell.at = cell.at | {"python": python}
    return cells


def _described(job: Job, result: Prospect, isolation: str, cancelled: bool) -> Cell:
    cell = msgspec.structs.replace(job.cell, isolation=isolation)
    if isinstance(result, str):
        return msgspec.structs.replace(cell, status="skipped", reason=result)
    if isinstance(result, Unavailable):
        if cancelled:
            return cell  # not resolved for lack of time, which says nothing of the cell
        return msgspec.structs.replace(cell, status="unavailable", reason=str(result))
    named = {*_WATCHED, *cell.at, *result.sources, *map(requirement_name, job.recipe.requirements)}
    named -= {pin.partition("==")[0] for pin in job.recipe.pins} - {*_WATCHED, *cell.at}
    cell.python, cell.lock, cell.untouched = result.python, lock_name(result.lock), result.untouched
    cell.packages = {name: version for name, version in result.packages.items() if name in named}
    versions = {"python": result.python, **result.packages}
    cell.at = {axis: versions.get(axis, v) if is_version_axis(axis) else v for axis, v in cell.at.items()}
    cell.as_of, cell.notes = result.as_of or cell.as_of, result.notes
    if "+cpu" in result.packages.get("torch", ""):
        cell.notes += ("a CPU build of torch: it returns before probing, so its probe times mean nothing",)
    return cell

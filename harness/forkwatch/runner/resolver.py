"""Resolves each cell's environment, and adds what that shows to the cell's record."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from forkwatch.environments.cache import Cache
from forkwatch.environments.python_history import python_day
from forkwatch.environments.releases import Index
from forkwatch.environments.resolution import Resolution
from forkwatch.environments.resolving import resolve
from forkwatch.model.axes import LOCK, PYTHON, is_ordered
from forkwatch.model.errors import Unavailable
from forkwatch.model.locks import lock_name
from forkwatch.model.planning import Job, Recipe
from forkwatch.model.records import Cell
from forkwatch.model.run import Run
from forkwatch.model.versions import split_python
from forkwatch.plan.values import requirement_name
from forkwatch.runner.listener import Progress
from forkwatch.runner.resuming import as_it_began, check_unchanged
from forkwatch.runner.session import Options
from forkwatch.store.machine import visible_gpus

# Shown with every cell that holds them, whether or not they were asked for by name.
_ALWAYS_SHOWN = ("torch", "pytorch-lightning", "lightning", "ray")


class UnmetNeed(NamedTuple):
    """The machine lacks hardware that the cell needs, so the cell is skipped."""

    reason: str

    def __str__(self) -> str:
        return self.reason


Resolved = Resolution | Unavailable | UnmetNeed


def unmet_need(job: Job, *, allow_mps: bool) -> UnmetNeed | None:
    gpus = len(visible_gpus())
    if "mps" in job.needs and not allow_mps:
        return UnmetNeed("it can wedge a GPU, so it runs only with --allow-mps")
    if "two-gpus" in job.needs and gpus < 2:
        return UnmetNeed(f"it needs two GPUs, and this machine has {gpus or 'none'}")
    if job.needs and not gpus:
        return UnmetNeed("it needs a GPU, and this machine has none")
    return None


class Resolver:
    """Resolves each recipe once in a run."""

    def __init__(self, cache: Cache, options: Options, resumed: Run | None = None) -> None:
        self._cache, self._options, self._resumed = cache, options, resumed
        self._resolved: dict[Recipe, Resolution | Unavailable] = {}

    def resolve(self, jobs: Sequence[Job]) -> dict[str, Resolved]:
        """Returns, by cell, its resolution or the reason that it has none. A resumed cell keeps its stored lock."""
        unmet = {job.cell.id: unmet_need(job, allow_mps=self._options.allow_mps) for job in jobs}
        recipes = {job.cell.id: as_it_began(self._resumed, job) if self._resumed else job.recipe for job in jobs}
        needed = dict.fromkeys(recipe for id, recipe in recipes.items() if not unmet[id])
        if pending := [recipe for recipe in needed if recipe not in self._resolved]:
            self._options.listener.progress(Progress("resolving environments"))
            with ThreadPoolExecutor(4) as pool:
                self._resolved.update(zip(pending, pool.map(self._attempt, pending), strict=True))
        return {
            job.cell.id: unmet[job.cell.id] or self._checked(job, self._resolved[recipes[job.cell.id]]) for job in jobs
        }

    def adopt(self, recipe: Recipe, result: Resolution | Unavailable) -> None:
        """Takes over what a recipe was resolved to elsewhere."""
        self._resolved[recipe] = result

    def _checked(self, job: Job, result: Resolution | Unavailable) -> Resolution | Unavailable:
        stored = self._resumed.cells.get(job.cell.id) if self._resumed else None
        if not (self._resumed and stored and stored.lock and isinstance(result, Resolution)):
            return result
        check_unchanged(self._resumed, job, lock_name(result.lock))
        return msgspec.structs.replace(result, as_of=stored.as_of, notes=stored.notes)

    def _attempt(self, recipe: Recipe) -> Resolution | Unavailable:
        try:
            return resolve(self._cache, recipe, fetch=not self._options.dry_run)
        except Unavailable as error:
            return error
        except OSError as error:
            return Unavailable(f"cannot write to the cache: {error.strerror}")


def describe_cells(cache: Cache, jobs: Sequence[Job], resolved: Mapping[str, Resolved], isolation: str) -> list[Cell]:
    """Returns each job's cell with its exact versions, or with the status that says why it cannot run."""
    cells = [_described(job, resolved[job.cell.id], isolation, cache.cancelled.is_set()) for job in jobs]
    pythons = {job.recipe.python: cell.python for job, cell in zip(jobs, cells, strict=True) if cell.lock}
    for job, cell in zip(jobs, cells, strict=True):
        cell.gpus = len(visible_gpus())
        cell.released = _release_days(Index(cache, job.recipe.uv_settings), cell)
        # A cell that cannot run is listed beside those that can, under 3.9.18 rather than 3.9.
        if not cell.lock and PYTHON in cell.at and (python := pythons.get(job.recipe.python)):
            cell.at = cell.at | {PYTHON: python}
    return cells


def _release_days(index: Index, cell: Cell) -> dict[str, str]:
    days = {name: index.known_day(name, version) for name, version in cell.packages.items()}
    if cell.python:
        days[PYTHON] = python_day(split_python(cell.python)[0])
    return {name: day for name, day in days.items() if day}


def _described(job: Job, result: Resolved, isolation: str, cancelled: bool) -> Cell:
    cell = msgspec.structs.replace(job.cell, isolation=isolation)
    if isinstance(result, UnmetNeed):
        return msgspec.structs.replace(cell, status="skipped", reason=result.reason)
    if isinstance(result, Unavailable):
        if cancelled:
            return cell  # not resolved for lack of time, which says nothing of the cell
        return msgspec.structs.replace(cell, status="unavailable", reason=str(result))
    # A commit's recipe also lists all that its package depends on.
    requirements = [text for text in job.recipe.requirements if not job.recipe.commit or text in cell.asked]
    named = {*_ALWAYS_SHOWN, *cell.at, *result.sources, *map(requirement_name, requirements)}
    if job.recipe.lock is None:
        named -= {pin.partition("==")[0] for pin in job.recipe.pins} - {*_ALWAYS_SHOWN, *cell.at, *result.sources}
    cell.python, cell.lock, cell.untouched = result.python, lock_name(result.lock), result.untouched
    cell.packages = {name: version for name, version in result.packages.items() if name in named}
    versions = {PYTHON: result.python, **result.packages}
    if commit := job.recipe.commit:
        versions[commit.package] = commit.hash
    cell.at = {axis: versions.get(axis, v) if is_ordered(axis) and axis != LOCK else v for axis, v in cell.at.items()}
    cell.as_of, cell.notes = result.as_of or cell.as_of, result.notes
    if "+cpu" in result.packages.get("torch", ""):
        note = "a CPU build of torch: it returns before probing, so its probe times mean nothing"
        cell.notes = tuple(dict.fromkeys((*cell.notes, note)))
    return cell

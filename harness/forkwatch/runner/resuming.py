"""Makes a resumed run carry on with what it began with, whatever has been published or edited since."""

import os
from collections import defaultdict
from collections.abc import Mapping

from forkwatch.environments.cache import Cache, digest
from forkwatch.model.errors import BadInput
from forkwatch.model.locks import locked_packages, locked_python
from forkwatch.model.planning import Job, Plan, Recipe
from forkwatch.model.run import Run
from forkwatch.model.sources import Source, is_path
from forkwatch.trial.sources import Sources


def as_it_began(run: Run, job: Job) -> Recipe:
    """Returns the recipe for a cell's stored lock, or the job's own recipe if the run has none."""
    stored = run.cells.get(job.cell.id)
    if stored is None or stored.lock not in run.locks or job.recipe.is_untouched or job.recipe.commit:
        return job.recipe
    lock = run.locks[str(stored.lock)]
    has_builds = any(Source.parse(version).kind == "build" for version in locked_packages(lock).values())
    if job.recipe.lock and (has_builds or job.recipe.lock.hashed or job.recipe.lock.kind != "requirements"):
        return job.recipe  # only that file says where its packages are. The result is checked against the stored lock
    # Local packages are built again, in case they were edited.
    local = tuple(text for text in job.recipe.requirements if is_path(text))
    return Recipe(
        python=job.recipe.python if is_path(job.recipe.python) else locked_python(lock),
        requirements=local,
        pins=tuple(f"{name}=={version}" for name, version in locked_packages(lock).items()),
        uv_settings=job.recipe.uv_settings,
    )


def _cannot_resume(run: Run, why: str) -> BadInput:
    return BadInput(
        f"the unfinished run {run.header.run} cannot be carried on: {why}, and its trials must not be pooled with new "
        "ones. Undo that change, or start afresh: leave out --resume or, for a search, give another --results."
    )


def check_unchanged(run: Run, job: Job, lock: str) -> None:
    """Refuses a job whose environment or script is not the one that its stored trials had."""
    stored = run.cells.get(job.cell.id)
    if stored and stored.lock and stored.lock != lock:
        raise _cannot_resume(run, f"the environment of {stored.label} has changed")
    if stored and stored.script and stored.script != job.cell.script:
        raise _cannot_resume(run, f"the script of {stored.label} has been edited")


def remember_sources(cache: Cache, run: Run, sources: Mapping[str, Sources]) -> None:
    """Notes the user's files that each scenario has used. Their paths are private, so that is kept in the cache."""
    cache.remember(digest("sources", run.header.run), {name: each.digests() for name, each in dict(sources).items()})


def keep_as_they_were(cache: Cache, run: Run, sources: defaultdict[str, Sources]) -> None:
    """Has a resumed run follow the files that it used before, and refuses it if one has been edited."""
    for name, before in (cache.recall(digest("sources", run.header.run), dict[str, dict[str, str]]) or {}).items():
        sources[name].keep(before)
        for path, _ in before.items() - sources[name].digests().items():
            raise _cannot_resume(run, f"{os.path.basename(path)} has been edited")


def check_same_cells(run: Run, plan: Plan) -> None:
    planned = {job.cell.id for job in plan.jobs}
    for cell in run.cells.values():
        if cell.id not in planned and not cell.purpose:
            raise _cannot_resume(run, f"the command no longer includes {cell.label}")

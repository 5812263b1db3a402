"""Derives further cells from a planned one, for searches and for a night's baselines."""

import hashlib
from collections.abc import Mapping

import msgspec

from forkwatch.model.axes import PYTHON
from forkwatch.model.planning import Job, Recipe
from forkwatch.privacy.given import unguessable


def variant(job: Job, block: str, recipe: Recipe, at: Mapping[str, str], purpose: str | None = None) -> Job:
    """Returns the same scenario in another environment, as a cell with trials of its own."""
    replace = msgspec.structs.replace
    if purpose:
        block = f"{block} {purpose}"  # so that each purpose has a table of its own
    identity = unguessable([], (job.cell.id, block, recipe, at))
    id = hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()[:8]
    cell = replace(
        job.cell, id=id, block=block, at={**job.cell.at, **at}, as_of=recipe.as_of, purpose=purpose or msgspec.UNSET
    )
    return replace(job, cell=cell, recipe=recipe)


def exactly(versions: Mapping[str, str | None], like: Job) -> Recipe:
    """Returns the recipe for just these versions of Python and of packages, from the indexes that a job uses."""
    pins = tuple(f"{name}=={version}" for name, version in sorted(versions.items()) if version and name != PYTHON)
    return Recipe(python=versions[PYTHON], pins=pins, uv_settings=like.recipe.uv_settings)

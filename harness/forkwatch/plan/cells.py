"""Blocks whose versions are settled become cells and the pairs of them that are compared."""

import hashlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.requirements import Requirement

from forkwatch.model.errors import BadInput
from forkwatch.model.metrics import EVERYTHING, START_METHOD, is_version_axis
from forkwatch.model.planning import Block, Extra, Job, Plan, Recipe
from forkwatch.model.records import ACTIVE, Cell, Known, Pair
from forkwatch.model.versions import same_value, version_order
from forkwatch.plan.lockfiles import Lock, read_lock
from forkwatch.plan.matrix import shipped_file
from forkwatch.plan.scenarios import shown_path
from forkwatch.plan.values import LATEST, requirement_name

MOST_CELLS = 2000
RUN_ALPHA = 0.05
DEFAULT_MARGIN = 0.1
DEFAULT_TIMEOUT = 60.0
DEFAULT_MAX_TRIALS = 100

T = TypeVar("T")


def axes_of(block: Block) -> dict[str, tuple[str, ...]]:
    axes = {"python": block.python, **block.vary}
    axes = {axis: tuple(sorted(values, key=version_order)) for axis, values in axes.items()}
    axes[START_METHOD] = block.start_methods
    axes |= {f"param:{name}": values for name, values in block.params.items()}
    axes |= {f"env:{name}": values for name, values in block.vary_env.items()}
    return {axis: values for axis, values in axes.items() if values}


def refuse_if_huge(blocks: Sequence[Block]) -> None:
    size = sum(math.prod(map(len, axes_of(block).values())) for block in blocks)
    if size > MOST_CELLS:
        raise BadInput(f"that is {size:,} cells, and the limit is {MOST_CELLS:,}. Vary fewer things in one block.")


def make_plan(blocks: Sequence[Block], seed: int = 0) -> Plan:
    refuse_if_huge(blocks)
    jobs: list[Job] = []
    pairs: list[Pair] = []
    for block in blocks:
        axes = axes_of(block)
        points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
        by_point = {tuple(point.values()): make_job(block, point, seed) for point in points}
        jobs += by_point.values()
        for point in points:
            for axis, other in _earlier_neighbours(block, axes, point):
                first, second = by_point[tuple(other.values())], by_point[tuple(point.values())]
                pairs.append(make_pair(block, first.cell, second.cell, axis))
    return Plan(tuple(jobs), share_alpha(pairs))


def share_alpha(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
    """Equal shares keep false alarms for the whole run at 5%, however the run is later split."""
    return tuple(msgspec.structs.replace(pair, alpha=RUN_ALPHA / len(pairs)) for pair in pairs)


def _earlier_neighbours(
    block: Block, axes: dict[str, tuple[str, ...]], point: dict[str, str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """A release is compared with the one before. Other values have no order, so each meets the first."""
    for axis, values in axes.items():
        position = values.index(point[axis])
        if position and (block.compare is None or axis in block.compare):
            yield axis, point | {axis: values[position - 1 if is_version_axis(axis) else 0]}


def known_between(block: Block, axis: str, before: str, after: str) -> tuple[Known, ...]:
    return tuple(
        entry
        for entry in block.known
        if entry.axis in (None, axis)
        and same_value(entry.before, before)
        and (entry.after == LATEST or same_value(entry.after, after))
    )


def make_pair(block: Block, first: Cell, second: Cell, axis: str) -> Pair:
    return Pair(
        cells=(first.id, second.id),
        axis=axis,
        metrics=block.metrics or block.scenario.traits.metrics or EVERYTHING,
        alpha=RUN_ALPHA,
        margin=block.margin or block.scenario.traits.margin or DEFAULT_MARGIN,
        known=known_between(block, axis, first.at[axis], second.at[axis]),
        gate=block.gate,
    )


def axes_under(point: dict[str, T], prefix: str) -> dict[str, T]:
    return {axis.removeprefix(prefix): value for axis, value in point.items() if axis.startswith(prefix)}


def make_job(block: Block, point: dict[str, str], seed: int) -> Job:
    scenario, traits = block.scenario, block.scenario.traits
    params = {name: values[0] for name, values in (traits.params or {}).items() if values} | axes_under(point, "param:")
    extras = [extra for name, value in params.items() if (extra := traits.when.get(f"{name}={value}"))]
    variables = block.env | axes_under(point, "env:")
    recipe = _recipe(block, point, extras)
    identity = (block.name, scenario.name, scenario.digest, block.args, point, params, variables, recipe, block.shake)
    cell = Cell(
        id=hashlib.sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()[:8],
        block=block.name,
        scenario=scenario.name,
        args=block.args,
        command=scenario.path is None,
        python=None if "/" in point.get("python", "/") else point["python"],
        interpreter=_interpreter(block, recipe),
        asked=tuple(map(_shown, block.requirements)),
        replayed=_replayed(block),
        start_method=point.get(START_METHOD),
        params=params,
        variables=variables,
        at={axis: _shown(value) if is_version_axis(axis) else value for axis, value in point.items()},
        timeout=block.timeout or traits.timeout or DEFAULT_TIMEOUT,
        timeout_chosen=block.timeout is not None,
        network=block.network,
        shake=seed if block.shake else None,
        as_of=block.as_of,
    )
    return Job(
        cell=cell,
        scenario=scenario,
        recipe=recipe,
        args=block.args,
        variables=variables,
        needs=tuple(dict.fromkeys((*traits.needs, *(need for extra in extras for need in extra.needs)))),
        trials=block.trials,
        max_trials=block.max_trials or traits.max_trials or DEFAULT_MAX_TRIALS,
        timed=any(metric.startswith("step:") for metric in block.metrics or traits.metrics),
        overlap=block.overlap or traits.overlap,
    )


def _replayed(block: Block) -> str | None:
    """The shipped lock holds what its block's date resolves to, and a user of the wheel has no path to it."""
    if block.lock is None or (block.as_of and Path(block.lock).parent == shipped_file("locks")):
        return None
    return shown_path(block.lock)


def _interpreter(block: Block, recipe: Recipe) -> str | None:
    if "/" not in (python := recipe.python or "") or recipe.requirements or recipe.pins:
        return None
    if not block.python_chosen:
        return ACTIVE
    return path if "/" in (path := shown_path(python)) else None


def _shown(value: str) -> str:
    return shown_path(value) if os.path.isabs(value) else value


def _recipe(block: Block, point: dict[str, str], extras: list[Extra]) -> Recipe:
    python = point.get("python")
    varied = [value if os.path.isabs(value := point[name]) else f"{name}=={value}" for name in block.vary]
    if python and "/" in python and not (block.requirements or varied or block.lock):
        return Recipe(python=python)
    defaults = [*block.scenario.dependencies, *(name for extra in extras for name in extra.dependencies)]
    asked = [*_yielding(block.requirements, set(block.vary)), *varied]
    overridden = {*block.vary, *filter(None, map(requirement_name, filter(_names_a_version, block.requirements)))}
    lock = read_lock(Path(block.lock), python) if block.lock else Lock(None, {})
    requirements = tuple(dict.fromkeys((*_yielding([*defaults, *lock.loose], overridden | set(lock.pins)), *asked)))
    pins = {name: f"{name}=={version}" for name, version in lock.pins.items()}
    if lock.python and all(_is_locked(requirement, lock) for requirement in requirements):
        return Recipe(python=python, pins=tuple(pins.values()))
    kept = tuple(pin for name, pin in pins.items() if name not in overridden)
    return Recipe(python=python, requirements=requirements or kept, pins=kept, as_of=block.as_of, pre=block.pre)


def _names_a_version(requirement: str) -> bool:
    return not os.path.isabs(requirement) and bool(Requirement(requirement).specifier)


def _yielding(requirements: Sequence[str], overridden: set[str]) -> Iterator[str]:
    """These requirements, without a say in the version of any overridden package. Their extras stay."""
    for text in requirements:
        if requirement_name(text) in overridden:
            requirement = Requirement(text)
            yield requirement.name + (f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else "")
        else:
            yield text


def _is_locked(text: str, lock: Lock) -> bool:
    name = requirement_name(text)
    return name in lock.pins and Requirement(text).specifier.contains(lock.pins[name or ""], prereleases=True)

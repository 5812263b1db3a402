"""Chooses the one set of dependencies that every commit of a search is run with."""

import re
from collections.abc import Iterable, Iterator

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from forkwatch.environments.cache import Cache
from forkwatch.environments.commits import OtherPackage, commit_wheel, dependencies_of
from forkwatch.environments.resolving import resolve
from forkwatch.model.errors import BadInput, CannotMeasure, Unavailable
from forkwatch.model.planning import Commit, Recipe
from forkwatch.plan.values import requirement_name


def _needed(texts: Iterable[str], extras: set[str]) -> Iterator[Requirement]:
    """Yields a wheel's requirements, with those of the extras that were asked for."""
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:  # old releases have versions such as ">=1.9.*"
            requirement = Requirement(re.split(r"[^\w.-]", text)[0] + "".join(text.partition(";")[1:]))
        if requirement.marker and "extra" in str(requirement.marker):
            if not any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
                continue
            requirement.marker = None
        yield requirement


def _declared(cache: Cache, ends: list[Commit], python: str) -> list[list[str]]:
    """Returns the requirements of each end that can be built."""
    found, failures = [], []
    for commit in ends:
        try:
            found.append(dependencies_of(commit_wheel(cache, commit, python)))
        except Unavailable as failure:
            failures.append(failure)
    if cache.cancelled.is_set():
        raise KeyboardInterrupt
    if other := next((each for each in failures if isinstance(each, OtherPackage)), None):
        raise BadInput(
            f"{other}. If the repository holds several packages, give --repo the package's own folder (for a URL, add "
            "#subdirectory=FOLDER), or export the variable by which its build chooses one."
        )
    if not found:
        raise CannotMeasure(f"neither end can be built: {failures[0]}. Try an older --python.")
    return found


def held_recipe(cache: Cache, recipe: Recipe, first: Commit, last: Commit) -> Recipe:
    """Returns a recipe for all that either end needs, without the package itself. The last end's versions hold."""
    replace = msgspec.structs.replace
    own = [Requirement(text) for text in recipe.requirements if requirement_name(text) == last.package]
    others = tuple(text for text in recipe.requirements if requirement_name(text) != last.package)
    try:
        python = resolve(cache, Recipe(python=recipe.python)).interpreter
    except Unavailable as failure:
        raise CannotMeasure(str(failure)) from None
    needed: dict[tuple[str, str], str] = {}
    for number, texts in enumerate(_declared(cache, [last, first], python)):
        for requirement in _needed(texts, {extra for each in own for extra in each.extras}):
            name = canonicalize_name(requirement.name)
            if number or recipe.lock or recipe.pins or name in recipe.firm:
                requirement.specifier = SpecifierSet()
            if name != last.package:
                needed.setdefault((name, str(requirement.marker)), str(requirement))
    pins = tuple(pin for pin in recipe.pins if requirement_name(pin) != last.package)
    held = replace(recipe, requirements=(*others, *needed.values()), pins=pins, as_of=last.day, commit=last)
    failures = []
    for attempt in (held, replace(held, as_of=recipe.as_of)):  # a pin of the user's may be newer, and then dates it
        try:
            resolve(cache, replace(attempt, commit=None))
            return attempt
        except Unavailable as failure:
            failures.append(failure)
    raise CannotMeasure(f"the dependencies of {last.package} cannot be installed: {failures[0]}")

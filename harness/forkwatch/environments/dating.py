"""Chooses the day that a recipe is resolved on, so that old releases get the dependencies that they met."""

import contextlib
import datetime
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from forkwatch.environments.python_history import python_day
from forkwatch.environments.releases import Index, IndexUnreachable, Release
from forkwatch.model.errors import BadInput, Unavailable
from forkwatch.model.planning import Recipe
from forkwatch.model.sources import is_path
from forkwatch.model.versions import split_python
from forkwatch.plan.requirements import pinned_names

_LATER_DAYS = (30, 180, 540)


def today() -> str:
    return datetime.datetime.now(datetime.UTC).date().isoformat()


def days_after(day: str, days: int) -> str:
    return (datetime.date.fromisoformat(day) + datetime.timedelta(days=days)).isoformat()


def exact_pin(requirement: str) -> tuple[str, str] | None:
    """Returns the package and its version. A pin under a marker is none: only uv knows whether it applies."""
    if is_path(requirement) or (parsed := Requirement(requirement)).marker:
        return None
    pins = [spec.version for spec in parsed.specifier if spec.operator in ("==", "===") and "*" not in spec.version]
    return (canonicalize_name(parsed.name), pins[0]) if pins else None


def pinned_releases(index: Index, requirements: Sequence[str]) -> dict[str, Release]:
    found = {}
    for name, version in filter(None, map(exact_pin, requirements)):
        try:
            release = index.release(name, version) or index.release(name, version.partition("+")[0])
            if release is None:
                raise Unavailable(index.no_such_release(name, version))
        except (BadInput, IndexUnreachable) as error:
            raise Unavailable(str(error)) from None
        found[name] = release
    return found


def newest_pin_day(index: Index, requirements: Sequence[str]) -> str | None:
    """Returns the day of the newest pinned release, or None with no pin or no upload times."""
    if any(map(is_path, requirements)):
        return None  # a local package is of today
    days = [release.day for release in pinned_releases(index, requirements).values()]
    return None if None in days else max(filter(None, days), default=None)


def is_dated_by_its_pins(index: Index, recipe: Recipe) -> bool:
    """Returns whether nothing else fixes the recipe's dependencies: a day, a lock, or its script's own settings."""
    lock, own = recipe.lock, index.settings.own
    is_locked = recipe.pins or (
        lock and (lock.kind != "requirements" or pinned_names(f"{lock.text}\n{lock.constraints}"))
    )
    has_own_sources = any("index" not in str(source) for source in own.get("sources", {}).values())
    return not (recipe.as_of or is_locked or "exclude-newer" in own or has_own_sources)


def days_to_try(index: Index, recipe: Recipe) -> Iterator[str | None]:
    """Yields the days to resolve on, until one has a solution. None stands for no limit.

    The later days are for a Python whose wheels came after the releases that are pinned.
    """
    assert recipe.python
    day = newest_pin_day(index, recipe.requirements) if is_dated_by_its_pins(index, recipe) else None
    if day and not is_path(recipe.python):
        day = max(day, python_day(split_python(recipe.python)[0]) or today())
    if day:
        yield from (later for days in (0, *_LATER_DAYS) if (later := days_after(day, days)) < today())
    yield recipe.as_of


def date_options(index: Index, recipe: Recipe, day: str | None) -> list[str]:
    """Returns uv's options for resolving as of a day. uv's own `exclude-newer` still holds if it is earlier."""
    if day is None or day >= today() or not (options := index.settings.as_of(day)):
        return []
    # uv takes a file with no upload time for too new, and a nightly build has only the date in its version.
    with contextlib.suppress(Unavailable):
        pinned = pinned_releases(index, recipe.requirements).items()
        dated = [name for name, each in pinned if not each.has_upload_time and each.day and each.day <= day]
        options += [f"--exclude-newer-package={name}=false" for name in dated]
    return options

"""Turns what a block leaves open (`latest`, ranges, which Python) into definite versions, by asking the index."""

import contextlib
from collections.abc import Iterator, Sequence

import msgspec
from packaging.specifiers import SpecifierSet

from forkwatch.environments.cache import Cache
from forkwatch.environments.dating import newest_pin_day, pinned_releases, today
from forkwatch.environments.interpreters import active_interpreter, installed_interpreter
from forkwatch.environments.python_history import established_pythons, python_releases
from forkwatch.environments.releases import Index, last_of_each_minor
from forkwatch.model.errors import BadInput, Unavailable
from forkwatch.model.planning import Block, LockFile
from forkwatch.model.sources import Source, is_path
from forkwatch.model.versions import python_minor, split_python, version_order
from forkwatch.plan.recipes import locks_of, settings_of


def choose_versions(cache: Cache, block: Block) -> Block:
    locks = locks_of(block)
    index = Index(cache, settings_of(block, locks))
    vary = {
        name: tuple(dict.fromkeys(version for text in texts for version in _versions(index, block, name, text)))
        for name, texts in block.vary.items()
    }
    block = msgspec.structs.replace(block, vary=vary)
    stored = {lock.python for lock in locks if lock.kind == "ours"}
    if block.python or (len(stored) > 1 and all(lock.kind == "ours" for lock in locks)):
        return block  # stored locks that differ in their Pythons each keep their own
    return msgspec.structs.replace(block, python=(_default_python(cache, index, block, locks),), python_chosen=False)


def _versions(index: Index, block: Block, package: str, text: str) -> list[str]:
    if not (source := Source.parse(text)).is_open:
        return [text]
    newest = index.newest(package)
    if (block.as_of or today()) < today() and not newest.day:
        raise BadInput(f"the index gives no upload times for {package}, so --as-of cannot work. Name exact versions.")
    if source.kind == "latest":
        python = split_python(block.python[0])[0] if len(block.python) == 1 and not is_path(block.python[0]) else None
        offered = [*filter(None, [index.latest(package, block.as_of, pre=block.pre, python=python)])]
    else:
        offered = index.offered(package, text, block.as_of, pre=block.pre)
    if not offered:
        when = f" by {block.as_of}" if block.as_of else ""
        raise BadInput(f"no release of {package} matches {text}{when}. Its newest is {newest.version}.")
    return [release.version for release in (last_of_each_minor(offered) if block.every else offered)]


def _default_python(cache: Cache, index: Index, block: Block, locks: Sequence[LockFile]) -> str:
    """Returns one Python for all of a block's cells, so that arms differ only along their axis."""
    scenario, active = block.scenario, active_interpreter()
    allowed = SpecifierSet(
        ",".join(filter(None, [scenario.requires_python, *(lock.requires_python for lock in locks)]))
    )

    def fits(python: str) -> bool:
        number = split_python(python)[0]
        return allowed.contains(number if number.count(".") > 1 else f"{number}.99", prereleases=True)

    for lock in locks:
        if lock.python and (lock.kind == "ours" or fits(lock.python)):
            return lock.python
    wants_packages = block.requirements or block.vary or locks or scenario.dependencies or scenario.traits.when
    if not wants_packages and fits(active.version):
        return active.executable
    suitable = list(dict.fromkeys(_suitable_minors(index, block, python_minor(active.version))))
    others = [*reversed(established_pythons("9999-01-01")), python_minor(active.version)]
    for minors in (suitable, others):
        for minor in minors:
            if (installed := installed_interpreter(cache, minor)) and fits(installed.version):
                return minor
        for minor in minors:
            if fits(minor) and not installed_interpreter(cache, minor):
                return minor
    if fitting := [release.version for release in python_releases() if fits(release.version)]:
        return fitting[-1]
    raise BadInput(f"no Python from 3.7 on meets requires-python {allowed}. Choose one with --python.")


def _suitable_minors(index: Index, block: Block, active: str) -> Iterator[str]:
    """Yields the Pythons that the block's oldest cell should have wheels for, the best first."""
    oldest = {name: min(versions, key=version_order) for name, versions in block.vary.items()}
    pins = [f"{name}=={version}" for name, version in oldest.items() if not is_path(version)]
    requirements, day, tags = (*block.scenario.dependencies, *block.requirements, *pins), block.as_of, []
    with contextlib.suppress(Unavailable):  # the cell will say so itself
        day = day or newest_pin_day(index, requirements)
        tags = [set(release.pythons) for release in pinned_releases(index, requirements).values()]
    established = established_pythons(day or today())
    if day is None or active in established:
        yield active
    yield from established
    for minor in reversed(established_pythons("9999-01-01")):
        if all(each & {"py3", f"cp{minor.replace('.', '')}"} for each in tags):
            yield minor

"""The environments that lie between a good lock and a bad one."""

from collections.abc import Iterator
from typing import NamedTuple

from forkwatch.model.locks import BAD, GOOD, WITH_ADDED, WITH_NEW


class Mixture(NamedTuple):
    label: str
    versions: dict[str, str | None]
    package: str | None = None  # the one whose version sets it apart from the mixture before


def mixtures_between(good: dict[str, str | None], bad: dict[str, str | None]) -> Iterator[Mixture]:
    """Yields the good lock, and then takes over the bad lock's versions one at a time.

    Additions come first and removals last, so that no mixture lacks a package that one of its versions needs.
    """
    versions = good
    yield Mixture(GOOD, versions)
    if added := bad.keys() - good.keys():
        versions = versions | {name: bad[name] for name in added}
        yield Mixture(WITH_ADDED, versions)
    for name in sorted(good.keys() & bad.keys()):
        if good[name] != bad[name]:
            versions = versions | {name: bad[name]}
            yield Mixture(WITH_NEW + name, versions, name)
    if good.keys() - bad.keys():
        yield Mixture(BAD, bad)

"""The published releases of a package, and the day on which each appeared."""

import contextlib
import datetime
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from forkwatch.environments.cache import Cache, digest
from forkwatch.environments.index import UvSettings
from forkwatch.environments.listing import File, IndexUnreachable, files_of
from forkwatch.model.errors import BadInput

_FRESH_SECONDS = 600
# A release's wheels are uploaded one by one. Those that come much later are for Pythons that it never met.
_UPLOAD_SPAN = datetime.timedelta(days=3)


class Release(NamedTuple):
    version: str
    day: str | None
    yanked: bool = False
    uploaded: datetime.datetime | None = None  # its first file's; a nightly build may have a day and no such time
    pythons: tuple[str, ...] = ()  # the tags of its wheels, such as "py3" and "cp39"


class Index:
    """The releases that uv can see under some settings."""

    def __init__(self, cache: Cache, own_settings: str = "") -> None:
        self._cache, self.settings = cache, UvSettings(own_settings)

    def releases(self, package: str, *, including: str | None = None) -> list[Release]:
        """Returns a package's releases, oldest first. A cached list of any age will do if it holds `including`."""
        key = self._key(package)
        remembered = self._cache.recall(key, list[Release])
        is_fresh = self._cache.recall(key, list[Release], _FRESH_SECONDS)
        if remembered and (is_fresh or find_release(remembered, including)):
            return remembered
        try:
            releases = ask_index(package, self.settings)
        except IndexUnreachable:
            if remembered:
                return remembered
            raise
        if not releases:
            raise BadInput(f"the package index has no package called {package!r}. Check its spelling.")
        self._cache.remember(key, releases)
        return releases

    def known_day(self, package: str, version: str) -> str | None:
        """Returns the day of a release if the index has already given it. It is not worth asking for."""
        release = find_release(self._cache.recall(self._key(package), list[Release]) or [], version)
        return release.day if release else None

    def _key(self, package: str) -> str:
        return digest("releases", package, self.settings.key())

    def offered(
        self, package: str, specifier: str = "", as_of: str | None = None, *, pre: bool, local: str | None = None
    ) -> list[Release]:
        """Returns the releases in a range, each once: 2.6.0 stands for 2.6.0+cpu too, unless `local` is "cpu"."""
        cutoff, offered = self.settings.cutoff(package), dict[str, Release]()
        for release in select(self.releases(package), specifier, as_of, pre):
            version = Version(release.version)
            if local in (None, version.local) and not (cutoff and release.uploaded and release.uploaded >= cutoff):
                offered[version.public] = release if local else release._replace(version=version.public)
        return list(offered.values())


def ask_index(package: str, settings: UvSettings | None = None) -> list[Release]:
    return _group(package, files_of(settings or UvSettings(), package))


def find_release(releases: list[Release], version: str | None) -> Release | None:
    with contextlib.suppress(ValueError):
        wanted = Version(version or "")
        by_version = {Version(release.version): release for release in releases}
        builds = [release for version, release in by_version.items() if Version(version.public) == wanted]
        return by_version.get(wanted) or next(iter(builds), None)
    return None


def no_such_release(package: str, version: str, releases: list[Release]) -> str:
    ordered = [release.version for release in releases]
    position = len(ordered)
    with contextlib.suppress(ValueError):
        position = sum(Version(other) < Version(version) for other in ordered)
    return f"{package} has no release {version}. Nearest: {', '.join(ordered[max(0, position - 2) : position + 2])}."


def select(releases: list[Release], specifier: str = "", as_of: str | None = None, pre: bool = False) -> list[Release]:
    """Returns the releases in a range, without yanked or post-releases, and without pre-releases unless asked."""
    wanted = SpecifierSet(specifier)
    return [
        release
        for release in releases
        if wanted.contains(version := Version(release.version), prereleases=True)
        and not (release.yanked or version.is_postrelease or (version.is_prerelease and not pre))
        and not (as_of and release.day and release.day > as_of)
    ]


def last_of_each_minor(releases: list[Release]) -> list[Release]:
    """Returns the last patch of each minor release. `releases` must be in order, oldest first."""
    versions = ((Version(release.version), release) for release in releases)
    return list({(version.epoch, version.major, version.minor): release for version, release in versions}.values())


def _group(package: str, files: list[File]) -> list[Release]:
    by_version: dict[Version, list[File]] = {}
    for file in files:
        with contextlib.suppress(ValueError):  # eggs, installers and versions from before PEP 440
            parse = parse_wheel_filename if file.name.endswith(".whl") else parse_sdist_filename
            name, version = parse(file.name)[:2]
            if name == canonicalize_name(package):
                by_version.setdefault(version, []).append(file)
    return [_release(version, group) for version, group in sorted(by_version.items())]


def _release(version: Version, files: list[File]) -> Release:
    times = [file.uploaded.astimezone(datetime.UTC) for file in files if file.uploaded]
    day = max(t for t in times if t - min(times) <= _UPLOAD_SPAN).date().isoformat() if times else None
    if day is None and version.dev and len(str(version.dev)) == 8:
        with contextlib.suppress(ValueError):
            day = datetime.date.fromisoformat(str(version.dev)).isoformat()  # as in 2.7.0.dev20250101
    wheels = [file.name.split("-")[-3:] for file in files if file.name.endswith(".whl")]
    tags = {"py3" if abi == "abi3" else tag for python, abi, _ in wheels for tag in python.split(".")}
    return Release(str(version), day, all(file.yanked for file in files), min(times, default=None), tuple(sorted(tags)))

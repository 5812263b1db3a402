"""Builds a package's wheel from one commit, in a clone of our own."""

import contextlib
import os
import tempfile
import zipfile
from email.parser import HeaderParser
from pathlib import Path

from forkwatch.environments.cache import Cache, digest
from forkwatch.environments.dating import days_after
from forkwatch.environments.folders import is_project
from forkwatch.environments.local import LocalWheel, build_wheel
from forkwatch.environments.repositories import git
from forkwatch.model.errors import ToolFailed, Unavailable
from forkwatch.model.planning import Commit
from forkwatch.model.sources import Source


class OtherPackage(Unavailable):
    """The commit holds no package, or not the one that was asked for."""


def commit_wheel(cache: Cache, commit: Commit, python: str) -> LocalWheel:
    """Returns the commit's wheel, whose version ends in its hash. Build tools are those of its day, if they work."""
    key = digest("commit", commit.package, commit.hash, commit.subfolder, python)
    if (known := cache.recall(key, tuple[str, str])) and os.path.exists(known[1]):
        cache.use(Path(known[1]).parent)
        return LocalWheel(commit.package, known[0], Path(known[1]))
    with tempfile.TemporaryDirectory(dir=cache.root) as clone:
        git(cache, clone, "clone", "--quiet", "--shared", "--no-checkout", commit.repository, ".")
        git(cache, clone, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--detach", commit.hash)
        source = Path(clone, commit.subfolder)
        if not is_project(source):
            raise OtherPackage(f"commit {commit.hash[:10]} has no pyproject.toml or setup.py")
        if Path(clone, ".gitmodules").exists():
            with contextlib.suppress(ToolFailed):  # the build says so if it needs them
                git(cache, clone, "submodule", "update", "--quiet", "--init", "--recursive")
        try:
            wheel = build_wheel(cache, source, python, f"--exclude-newer={days_after(commit.day, 1)}T00:00:00Z")
        except ToolFailed as failure:
            try:
                wheel = build_wheel(cache, source, python)
            except ToolFailed:
                raise failure from None
    if wheel.name != commit.package:
        raise OtherPackage(f"commit {commit.hash[:10]} builds {wheel.name}, not {commit.package}")
    wheel = wheel._replace(version=str(Source.build(wheel.version, commit.hash[:12])))
    cache.remember(key, (wheel.version, str(wheel.path)))
    return wheel


def dependencies_of(wheel: LocalWheel) -> list[str]:
    with zipfile.ZipFile(wheel.path) as archive:
        name = next(
            name for name in archive.namelist() if name.count("/") == 1 and name.endswith(".dist-info/METADATA")
        )
        return HeaderParser().parsestr(archive.read(name).decode(errors="replace")).get_all("Requires-Dist", [])

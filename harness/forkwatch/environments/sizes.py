"""Finds the download sizes of a lock of bare versions, such as a night's baseline, which --disk-limit plans with."""

import contextlib
import tempfile
import tomllib
from pathlib import Path

from forkwatch.environments.cache import Cache, digest
from forkwatch.environments.index import UvSettings
from forkwatch.environments.pip import uv_pip
from forkwatch.environments.resolution import Resolution, download_sizes
from forkwatch.model.errors import Unavailable
from forkwatch.model.versions import split_python


def all_sizes(cache: Cache, resolution: Resolution) -> dict[str, int]:
    """Returns the resolution's sizes, with those that it lacks if the index gives them."""
    sizes = download_sizes(resolution.files.values()) | resolution.sizes
    settled = {*sizes, *resolution.sources, *resolution.files}
    if pins := [f"{name}==={version}" for name, version in resolution.packages.items() if name not in settled]:
        with contextlib.suppress(Unavailable):  # building it will say what is wrong
            sizes |= _from_index(cache, resolution, pins)
    return sizes


def _from_index(cache: Cache, resolution: Resolution, pins: list[str]) -> dict[str, int]:
    key = digest("sizes", pins, resolution.python, resolution.places)
    if (known := cache.recall(key, dict[str, int])) is not None:
        return known
    options = ["--no-deps", "--python", resolution.interpreter, "--python-version", split_python(resolution.python)[0]]
    with tempfile.TemporaryDirectory(dir=cache.root) as folder:
        options += ["--format", "pylock.toml", "-o", str(lock := Path(folder, "pylock.toml"))]
        settings = UvSettings(resolution.uv_settings)
        uv_pip(cache, settings, "compile", pins, *options, firm=resolution.packages, seconds=900)
        sizes = download_sizes(tomllib.loads(lock.read_text(encoding="utf-8")).get("packages", []))
    cache.remember(key, sizes)
    return sizes

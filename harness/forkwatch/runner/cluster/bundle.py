"""Packs what a node needs of the user's project into one folder, which Ray's `runtime_env` then distributes."""

import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from forkwatch.environments.folders import project_files
from forkwatch.environments.index import local_path
from forkwatch.environments.resolution import Resolution
from forkwatch.model.planning import Job
from forkwatch.model.sources import is_path
from forkwatch.plan.scenarios import BUILT_IN

WORK, WHEELS = "work", "wheels"
MOST_BYTES, MOST_FILES = 100 * 2**20, 20_000


def is_local(job: Job) -> bool:
    """Returns whether only this machine can resolve the job's environment, since that takes files from here."""
    recipe = job.recipe
    return bool(recipe.lock or recipe.uv_settings or any(map(is_path, recipe.requirements)))


class Bundle:
    """`left_out` names the files that were too much to send."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.left_out: list[str] = []
        self._places: dict[Path, Path] = {}  # where each folder of this machine lies in the bundle
        self._room = MOST_BYTES
        (folder / WORK).mkdir()
        (folder / WORK / "forkwatch-bundle").touch()  # Ray would take a lone folder for a wrapper, and drop it
        (folder / "forkwatch-bundle").touch()

    def add_scenario(self, job: Job) -> str | None:
        """Adds the files beside a job's script, or for a command the working folder's. Returns the script's place."""
        script = Path(os.path.abspath(job.scenario.path)) if job.scenario.path else None
        if script and script.parent == BUILT_IN:
            return None
        home = script.parent if script else Path.cwd()
        if home not in self._places:
            inside = home.is_relative_to(Path.cwd())
            self._places[home] = (
                Path(WORK, home.relative_to(Path.cwd())) if inside else Path(f"beside-{len(self._places)}")
            )
            self._copy(home, itertools.islice(project_files(home), MOST_FILES))
        if script is None:
            return None
        (self.folder / self._places[home]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(script, self.folder / self._places[home] / script.name)
        return str(self._places[home] / script.name)

    def _copy(self, home: Path, files: Iterable[Path]) -> None:
        sizes = {file: file.stat().st_size for file in files if file.is_file() and os.access(file, os.R_OK)}
        for file in sorted(sizes, key=lambda file: (file.suffix != ".py", sizes[file])):
            if sizes[file] > self._room:
                self.left_out.append(str(file.relative_to(home)))
                continue
            self._room -= sizes[file]
            (target := self.folder / self._places[home] / file.relative_to(home)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(file, target)
            target.chmod(0o755 if os.access(file, os.X_OK) else 0o644)

    def add_wheels(self, resolution: Resolution) -> Resolution:
        """Adds a resolution's local wheels. Returns it with their places in the bundle for their addresses."""
        sources = dict(resolution.sources)
        for name, line in resolution.sources.items():
            if wheel := local_path(line.partition(" @ ")[2]):
                place = Path(WHEELS, wheel.parent.name, wheel.name)
                (self.folder / place.parent).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(wheel, self.folder / place)
                sources[name] = f"{name} @ {place}"
        return msgspec.structs.replace(resolution, sources=sources, inputs={})

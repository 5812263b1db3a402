"""Runs the real command in a scratch folder, and measures it from outside."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

FORKWATCH = [sys.executable, "-m", "forkwatch"]
_WITH_LOOPBACK = (
    "import os, sys, forkwatch.trial.kernel as k; k.bring_up_loopback(); os.execvp(sys.argv[1], sys.argv[1:])"
)
# A prefix for a command that runs outside a trial. It then stays on loopback, and all that it starts ends with it.
_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]
CONTAINED = [*_UNSHARE, sys.executable, "-c", _WITH_LOOPBACK]


class Measured(NamedTuple):
    seconds: float
    began: float
    megabytes: float
    descriptors: int
    output: str

    @property
    def summary(self) -> Any:
        return json.loads(self.output)


@contextlib.contextmanager
def scratch(**files: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, f"{name}.py").write_text(text)
        yield Path(folder)


def measure(folder: Path, *words: object, seconds: float = 3600) -> Measured:
    """Runs forkwatch. Returns its time, its output, and the peak memory and descriptors of its own process."""
    began, memory, descriptors = time.time(), 0, 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([*FORKWATCH, *map(str, words)], cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                memory, descriptors = max(memory, process.memory_info().rss), max(descriptors, process.num_fds())
                if time.time() - began > seconds:
                    process.kill()
            time.sleep(0.01 if time.time() - began < 2 else 0.1)
        output.seek(0)
        return Measured(time.time() - began, began, memory / 1e6, descriptors, output.read())


def stored_trials(folder: Path) -> list[dict[str, Any]]:
    texts = [path.read_text() for path in sorted(folder.glob("results/*/*/trials.jsonl"))]
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]

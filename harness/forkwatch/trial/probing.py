"""The variables that put the probe into each Python process of a trial or a watched job."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from forkwatch.reading import procfs
from forkwatch_probe._events import DUMP_SIGNAL
from forkwatch_probe._pythonpath import with_probe

STACKS_FILE = "stacks"


def probe_variables(
    inherited: Mapping[str, str], probe: Path, scratch: Path, command: Sequence[str], folder: str
) -> dict[str, str]:
    """Returns the variables, and creates the file for stacks that they name.

    They lack PYTHONPATH if the command would notice that. An environment that we built then still loads the probe.
    """
    (scratch / STACKS_FILE).touch()
    path = with_probe(str(probe), inherited.get("PYTHONPATH"), command, folder, inherited.get("PATH", os.defpath))
    return ({"PYTHONPATH": path} if path else {}) | {
        "FORKWATCH_PROBE": str(probe),
        "FORKWATCH_EVENTS": str(scratch / "events"),
        "FORKWATCH_STACKS": f"{DUMP_SIGNAL}:{scratch / STACKS_FILE}",
        "FORKWATCH_OUTER_TEST": inherited.get("PYTEST_CURRENT_TEST", ""),
    }


def reader_variables(*, in_namespaces: bool, yama: str = "/proc/sys/kernel/yama/ptrace_scope") -> dict[str, str]:
    """Returns what makes the probe admit py-spy, where Yama calls for it. In a PID namespace the harness has no id."""
    if procfs.read(yama).strip() != "1":
        return {}
    return {"FORKWATCH_READER": "-1" if in_namespaces else str(os.getpid())}

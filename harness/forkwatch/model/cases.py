"""Names what a stored cell ran, and on which versions, so that cells of different runs can be matched."""

import functools
import re

from forkwatch.model.axes import ENV, LOCK, START_METHOD, Axis, axis_value, is_ordered
from forkwatch.model.metrics import FORKS, PROBE, Benchmark
from forkwatch.model.records import Cell
from forkwatch.model.summary import CellResult
from forkwatch.model.words import gpu_words

NO_CHILD, NEVER_RAN = "no child process", "never ran"
_FOLLOWED = ("pytorch-lightning", "lightning", "ray", "torch")


def case_settings(cell: Cell, *, start_method: bool = True) -> list[str]:
    """Returns the cell's arguments, and a label for its start method, its parameters' axes and its variables."""
    axes = [axis for axis in cell.at if not is_ordered(axis) and (start_method or axis != START_METHOD)]
    fixed = [f"{name}={value}" for name, value in cell.variables.items() if str(Axis(ENV, name)) not in cell.at]
    shaken = [] if cell.shake is None else ["shaken"]
    return [*cell.args, *(axis_value(axis, cell.at[axis]) for axis in axes), *fixed, *shaken]


def case_name(cell: Cell) -> str:
    """Returns what a cell runs, whatever its versions."""
    return " ".join([cell.scenario, *case_settings(cell)])


@functools.cache
def _pins(requirements: tuple[str, ...]) -> dict[str, str]:
    matches = (re.fullmatch(r"([a-z0-9-]+)(?:\[.*\])?==([^,;*]+)", text) for text in requirements)
    return {match[1]: match[2] for match in matches if match}


def pinned_versions(cell: Cell) -> dict[str, str]:
    """Returns the versions that were chosen for this cell, as opposed to what the resolver picked."""
    return _pins(cell.asked) | {axis: value for axis, value in cell.at.items() if is_ordered(axis) and axis != LOCK}


def versions_of(cell: Cell) -> dict[str, str]:
    """Returns what was pinned, with whatever torch, Lightning or Ray the resolver then picked."""
    versions = {name: cell.packages[name] for name in _FOLLOWED if name in cell.packages} | pinned_versions(cell)
    return {name: versions[name] for name in sorted(versions, key=lambda name: (name == "python", name))}


def method_used(cell: CellResult) -> str:
    """Returns the start method that the trials really used, whichever was asked for."""
    if cell.start_methods_used:
        return " and ".join(cell.start_methods_used)
    if cell.facts.get(FORKS) or FORKS in cell.unstable_facts:
        return "fork"  # os.fork, without multiprocessing
    return cell.start_method or (NO_CHILD if cell.trials else NEVER_RAN)


def benchmark_case(benchmark: Benchmark, case: str, gpus: int) -> str:
    """Returns a case as asv shows it. A probe's time means little without knowing whether there was a GPU."""
    return f"{case}, {gpu_words(gpus)}" if benchmark.metric == PROBE.metric else case

"""Finds what the two words of `forkwatch compare` mean in a store."""

from collections.abc import Sequence
from pathlib import Path

from forkwatch.findings.stored import compare_runs, compare_versions
from forkwatch.model.errors import BadInput
from forkwatch.model.planning import Block
from forkwatch.model.run import Run
from forkwatch.model.summary import Summary
from forkwatch.plan.values import package_name
from forkwatch.report.history import readable_runs
from forkwatch.store.machine import this_machine
from forkwatch.store.reading import read_run, run_folders


def find_run(results: Path, word: str) -> Path | None:
    """By its folder, its name, or the start or end of its name."""
    if (Path(word) / "run.json").exists():
        return Path(word)
    folders = run_folders(results)
    if word in ("latest", "previous") and len(folders) > (word == "previous"):
        return folders[-1 - (word == "previous")]
    named = [
        f
        for f in folders
        if f.name == word or f.name.endswith(f"-{word}") or (len(word) >= 8 and f.name.startswith(word))
    ]
    if len(named) > 1:
        raise BadInput(
            f"{word} could mean {len(named)} runs, such as {named[0].name} and {named[-1].name}. Give more of it."
        )
    return named[0] if named else None


def compare(results: Path, first: str, second: str, blocks: Sequence[Block], machine: str | None) -> Summary:
    folders = [find_run(results, word) for word in (first, second)]
    if folders[0] and folders[1]:
        return compare_runs(read_run(folders[0]), read_run(folders[1]), blocks)
    if any(folders):
        raise BadInput(
            f"{results} holds no run called {second if folders[0] else first}. Give two runs or two versions."
        )
    (axis, _, before), (other, _, after) = (word.replace("==", "=").rpartition("=") for word in (first, second))
    if axis and other and package_name(axis) != package_name(other):
        raise BadInput(f"{axis} and {other} are different packages. Compare two versions of one.")
    damaged: list[str] = []
    by_machine: dict[str, list[Run]] = {}
    for _, run, _ in readable_runs(results, damaged):
        by_machine[run.header.machine.name] = [*by_machine.pop(run.header.machine.name, ()), run]
    # Machines are never mixed: this one's results if they answer the question, or else the newest machine's that do.
    names = [machine] if machine else list(dict.fromkeys([this_machine().name, *reversed(by_machine)]))
    errors = []
    for name in (name for name in names if name in by_machine):
        try:
            summary = compare_versions(
                by_machine[name], (before, after), package_name(axis or other) if axis or other else None, blocks
            )
        except BadInput as error:
            errors.append(str(error))
        else:
            summary.warnings += [f"left out: {problem}" for problem in damaged]
            return summary
    nothing = (
        f"{results} holds no results{f' for the machine {machine}' if machine else ''}. Run `forkwatch matrix` first."
    )
    raise BadInput(" ".join([(errors or [nothing])[0], *(f"Left out: {problem}." for problem in damaged[:3])]))

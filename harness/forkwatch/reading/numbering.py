"""Works out which processes are ranks of a distributed job, and their numbers."""

from collections.abc import Mapping

from forkwatch.model.evidence import Process
from forkwatch.snapshot.collectives import collective_of
from forkwatch.snapshot.roles import main_thread, own_frames
from forkwatch.snapshot.tree import Tree

Variables = Mapping[str, str]
# Each launcher's variables for the rank and the number of ranks, the most specific first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("LOCAL_RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_SPECIAL_STEPS = 0xFFFFFFF0  # Slurm numbers the batch and interactive steps from here
_LAUNCHER_FILES = ("torch/distributed/launcher/", "torch/distributed/elastic/agent/", "torch/distributed/launch.py")


def _number(variables: Variables, name: str) -> int | None:
    return int(text) if (text := variables.get(name, "")).isdecimal() else None


def _is_launcher(process: Process) -> bool:
    thread = main_thread(process)
    return bool(thread and any(frame.file.startswith(_LAUNCHER_FILES) for frame in own_frames(process, thread)))


def _is_batch_script(variables: Variables) -> bool:
    """sbatch gives its script task number 0 of the whole allocation. Only the tasks of a step are ranks."""
    steps = [_number(variables, name) for name in ("SLURM_STEP_ID", "SLURM_STEPID")]
    return _number(variables, "SLURM_PROCID") == 0 and not any(n is not None and n < _SPECIAL_STEPS for n in steps)


def _python_ancestor(tree: Tree, process: Process) -> Process | None:
    parent = tree.processes.get(process.parent)
    return parent if parent is None or parent.python else _python_ancestor(tree, parent)


def given_ranks(tree: Tree, variables: Mapping[int, Variables]) -> dict[int, tuple[int, int | None]]:
    """Returns the rank and world size that a launcher gave to each process. A rank's workers inherit both."""
    for rank_name, size_name in _LAUNCHERS:
        found = {}
        for pid, own in variables.items():
            parent = _python_ancestor(tree, process := tree.processes[pid])
            inherited = variables.get(parent.pid, {}) if parent and not _is_launcher(parent) else {}
            rank, size = _number(own, rank_name), _number(own, size_name)
            is_own = rank != _number(inherited, rank_name) and not process.forked and not _is_launcher(process)
            if rank is not None and size != 1 and is_own:
                found[pid] = (rank, size)
        if rank_name == "SLURM_PROCID" and all(_is_batch_script(variables[pid]) for pid in found):
            continue
        if found:
            return _from_local_ranks(tree, found, variables) if rank_name == "LOCAL_RANK" else found
    return {}


def _from_local_ranks(
    tree: Tree, local: dict[int, tuple[int, int | None]], variables: Mapping[int, Variables]
) -> dict[int, tuple[int, int | None]]:
    """Returns global ranks. Lightning's first process starts the node's other ranks, and is itself local rank 0."""
    first = next(iter(local))
    if (parent := _python_ancestor(tree, tree.processes[first])) and all(rank for rank, _ in local.values()):
        local = local | {parent.pid: (0, local[first][1])}
    offset = (_number(variables[first], "NODE_RANK") or 0) * len(local)
    return {pid: (offset + rank, size) for pid, (rank, size) in local.items()}


def number_ranks(
    tree: Tree, variables: Mapping[int, Variables], in_frames: Mapping[int, tuple[int | None, int | None]]
) -> None:
    """Sets the rank of each process that has one. What it told torch counts for more than what a launcher told it."""
    snapshot, processes = tree.snapshot, tree.processes.values()
    told = {group.pid: (group.rank, group.world_size) for group in snapshot.groups if group.rank is not None}
    exact = {process.pid: told[process.inner_pid] for process in processes if process.inner_pid in told}
    exact |= {each.pid: (each.rank, each.world_size) for each in snapshot.ranks}
    found: dict[int, tuple[int, int | None]] = given_ranks(tree, variables)
    if exact or any(collective_of(process, thread) for process in processes for thread in process.threads):
        found = _numbered_in_frames(tree, in_frames) or found
    taken = {rank for rank, _ in (*exact.values(), *told.values())}
    for pid, (rank, size) in ({pid: each for pid, each in found.items() if each[0] not in taken} | exact).items():
        tree.processes[pid].rank, tree.processes[pid].world_size = rank, size


def _numbered_in_frames(
    tree: Tree, in_frames: Mapping[int, tuple[int | None, int | None]]
) -> dict[int, tuple[int, int | None]]:
    """Returns the ranks of processes that the job started itself, if each has a number of its own."""
    workers = {worker.pid for process in tree.processes.values() for worker in tree.workers(process)}
    for position in (0, 1):
        numbers = {pid: number for pid, pair in in_frames.items() if (number := pair[position]) is not None}
        numbers = {pid: n for pid, n in numbers.items() if pid in workers and tree.processes[pid].parent not in numbers}
        spawned = {pid for pid, pair in in_frames.items() if pair[1] is not None}
        if len(set(numbers.values())) == len(numbers) > 1 and spawned <= numbers.keys():
            return {pid: (number, None) for pid, number in numbers.items()}
    return {}

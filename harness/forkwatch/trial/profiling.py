"""Divides a step's sampled stacks among imports, other processes, sleeps and functions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forkwatch.model.evidence import Frame
from forkwatch.model.profiles import Part, PartKind
from forkwatch.reading import source
from forkwatch.snapshot import syntax
from forkwatch.snapshot.frames import is_standard, python_frame, standard_file
from forkwatch.snapshot.roles import stable_name
from forkwatch_probe._sampler import IMPORT

_MOST_PARTS = 150
_PROCESSES = {
    "multiprocessing/pool.py": "pool",
    "concurrent/futures/process.py": "pool",
    "multiprocessing/": "child process",
    "subprocess.py": "subprocess",
    "torch/distributed/launcher/": "launched job",
}
_Label = tuple[PartKind, str, str, Frame | None]


class Sample(NamedTuple):
    places: list[tuple[str, int, str]]  # innermost first
    is_asleep: bool
    seconds: float


class Sampled(NamedTuple):
    pid: int
    parent: int
    samples: list[Sample]

    @property
    def seconds(self) -> float:
        return sum(sample.seconds for sample in self.samples)


def _caller(frames: Iterable[Frame]) -> Frame | None:
    real = [frame for frame in frames if frame.file != IMPORT]
    return next((frame for frame in real if not is_standard(frame)), real[0] if real else None)


def _import(frames: list[Frame]) -> _Label | None:
    """Returns the first other package that an import pulls in, or else the innermost subpackage of its own."""
    imports = [(number, frame.function) for number, frame in enumerate(frames) if frame.file == IMPORT]
    if not imports:
        return None
    own = imports[-1][1].partition(".")[0]
    foreign = [(number, name.partition(".")[0]) for number, name in imports if name.partition(".")[0] != own]
    name = foreign[-1][1] if foreign else ".".join(imports[0][1].split(".")[:2])
    number = max(number for number, module in imports if f"{module}.".startswith(f"{name}."))
    return "import", name, f"importing {name}", _caller(frames[number:])


def _process(frames: list[Frame], line: str, fork_sites: set[str]) -> _Label | None:
    """Returns the outermost call that starts, or waits for, another process."""
    for number, frame in reversed(list(enumerate(frames))):
        file = standard_file(frame)
        if (noun := next((noun for start, noun in _PROCESSES.items() if file.startswith(start)), None)) is None:
            continue
        caller, noun = _caller(frames[number + 1 :]), "pool" if frame.function == "Pool" else noun
        return "process", stable_name(caller), f"a {'forked ' * (stable_name(caller) in fork_sites)}{noun}", caller
    if any(call in line for call in ("os.fork(", "os.wait", "os.system(")):
        return "process", stable_name(_caller(frames)), "a child process", _caller(frames)
    return None


def _label(sample: Sample, fork_sites: set[str]) -> _Label:
    places = [place for place in sample.places if "/forkwatch_probe/" not in place[0]]
    frames = [python_frame(*place) if place[0] != IMPORT else Frame(IMPORT, 0, place[2], "stdlib") for place in places]
    # In a child that multiprocessing started, the frames from its bootstrap outwards are not its own work.
    end = next((n for n, f in enumerate(frames) if f.function == "_bootstrap" and is_standard(f)), len(frames))
    frames = frames[: end - (0 < end < len(frames) and is_standard(frames[end - 1]))]
    line = syntax.line_of(source.text_of(places[0][0]), places[0][1]) if places else ""
    outside = frames[max((n + 1 for n, frame in enumerate(frames) if frame.file == IMPORT), default=0) :]
    if found := _process(outside, line if outside == frames else "", fork_sites) or _import(frames):
        return found
    caller = _caller(frames)
    if sample.is_asleep or "sleep(" in line:
        what = "sleeping" if "sleep(" in line else "sleeping in native code, as between retries"
        return "sleep", stable_name(caller), what, caller
    return "function", stable_name(caller), f"running or waiting in {caller.function if caller else 'Python'}", caller


def _divided(process: Sampled, others: Sequence[Sampled], fork_sites: set[str]) -> dict[_Label, float]:
    """Returns a process's seconds by label. Its wait for a Python that it started gives way to what that one did."""
    seconds: dict[_Label, float] = defaultdict(float)
    for sample in process.samples:
        seconds[_label(sample, fork_sites)] += sample.seconds
    wait = max((label for label in seconds if label[0] == "process"), key=seconds.__getitem__, default=None)
    children = [other for other in others if wait and other.parent == process.pid and other.seconds <= seconds[wait]]
    if wait and (child := max(children, key=lambda other: other.seconds, default=None)):
        seconds[wait] -= child.seconds
        for label, spent in _divided(child, [other for other in others if other is not child], fork_sites).items():
            seconds[label] += spent
    return seconds


def parts_of(processes: Sequence[Sampled], forks: Iterable[Frame]) -> list[Part]:
    """Returns the largest parts of the slowest process's time, which is the one that a step's time is taken from."""
    if not processes:
        return []
    slowest = max(processes, key=lambda process: process.seconds)
    others = [process for process in processes if process is not slowest]
    parts: dict[tuple[str, str], Part] = {}
    divided = _divided(slowest, others, set(map(stable_name, forks)))
    for (kind, name, what, where), seconds in sorted(divided.items(), key=lambda item: -item[1]):
        first = parts.get((kind, name), Part(kind, name, what, where, 0.0))
        parts[kind, name] = Part(kind, name, first.what, first.where, round(first.seconds + max(0.0, seconds), 6))
    return sorted(parts.values(), key=lambda part: -part.seconds)[:_MOST_PARTS]

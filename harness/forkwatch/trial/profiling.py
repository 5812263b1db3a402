"""Builds a step's call tree from sampled stacks. Where it waits for a child, the tree goes on into that child."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from forkwatch.model.evidence import Frame
from forkwatch.model.profiles import Part
from forkwatch.snapshot.roles import stable_name
from forkwatch.trial.calls import Call, Stack, path_of
from forkwatch.trial.timeline import Stretch
from forkwatch_probe._sampler import ASLEEP, WAITING, WORKING

_MOST_PARTS = 1000


class Sample(NamedTuple):
    stack: Stack
    state: int
    began: float
    ended: float
    seconds: float  # without the time spent queueing for a CPU


class Sampled(NamedTuple):
    """One thread's samples, in order."""

    pid: int
    parent: int
    stacks: list[Stack]
    samples: list[Sample]

    def between(self, began: float, ended: float) -> list[Sample]:
        cut = []
        for sample in (each for each in self.samples if each.began < ended and max(each.began, began) < each.ended):
            start, end = max(began, sample.began), min(ended, sample.ended)
            share = (end - start) / (sample.ended - sample.began)
            cut.append(sample._replace(began=start, ended=end, seconds=sample.seconds * share))
        return cut


class _Paths:
    def __init__(self, threads: Iterable[Sampled], forks: Iterable[Frame]) -> None:
        self._threads = sorted((each for each in threads if each.samples), key=lambda each: each.samples[0].began)
        self._path_of = functools.cache(functools.partial(path_of, fork_sites=frozenset(map(stable_name, forks))))

    def _awaited(self, sample: Sample, path: list[Call]) -> Stack | None:
        is_for_a_child = sample.state == WAITING or any(call.kind == "process" for call in path[-1:])
        return sample.stack if sample.state != WORKING and is_for_a_child else None

    def _children(self, thread: Sampled) -> list[Sampled]:
        """A Python whose parent is some other program, such as a shell, counts as a child of those before it."""
        pids = {each.pid for each in self._threads}
        later = self._threads[self._threads.index(thread) + 1 :]
        return [
            each for each in later if each.pid != thread.pid and (each.parent == thread.pid or each.parent not in pids)
        ]

    def of(self, thread: Sampled, began: float, ended: float) -> Iterator[tuple[list[Call], float]]:
        """Yields each path of calls with its seconds. A wait gives way to what the busiest child did meanwhile."""
        samples = thread.between(began, ended)
        paths = [(each, self._path_of(each.stack, is_asleep=each.state == ASLEEP)) for each in samples]
        children = self._children(thread)
        for awaited, group in groupby(paths, key=lambda each: self._awaited(*each)):
            own = list(group)
            span = own[0][0].began, own[-1][0].ended
            busy = [(_busy(child.between(*span)), child) for child in children] if awaited else []
            seconds, child = max(busy, key=lambda each: each[0], default=(0.0, None))
            if child and seconds:
                path, covered = own[0][1], child.between(*span)
                yield from ((path + below, spent) for below, spent in self.of(child, *span))
                yield path, max(0.0, span[1] - span[0] - (covered[-1].ended - covered[0].began))
            else:
                yield from ((path, sample.seconds) for sample, path in own)


def _busy(samples: Iterable[Sample]) -> float:
    return sum(sample.seconds for sample in samples if sample.state != WAITING)


def parts_of(runs: Sequence[Stretch], threads: Mapping[int, Sampled], forks: Iterable[Frame]) -> list[Part]:
    """Returns the largest parts of the slowest run of a step, which is the one that its time is taken from."""
    slowest = max(runs, key=lambda run: run.seconds)
    sampled = [each for each in threads.values() if each.samples]
    # If the command is not Python, as with a shell script, the Python that ran longest stands for it.
    longest = max(sampled, key=lambda each: each.samples[-1].ended - each.samples[0].began, default=None)
    if (thread := threads.get(slowest.thread, longest)) is None or not thread.samples:
        return []
    tree: dict[tuple[tuple[str, str], ...], Counter[Call]] = defaultdict(Counter)  # microseconds
    paths = _Paths(threads.values(), forks).of(thread, slowest.began, slowest.began + slowest.seconds)
    for path, seconds in paths:
        calls = {(call.kind, call.name): call for call in reversed(path)}  # recursion is folded into its first call
        names = tuple(dict.fromkeys((call.kind, call.name) for call in path))
        for depth, last in enumerate(names, 1):
            tree[names[:depth]][calls[last]] += round(seconds * 1e6)
    largest = sorted(tree, key=lambda key: (-tree[key].total(), len(key)))[:_MOST_PARTS]
    places, parts = {key: place for place, key in enumerate(largest)}, []
    for key in largest:
        kind, name, what, where, enters = tree[key].most_common(1)[0][0]
        parts.append(Part(kind, name, what, where, tree[key].total() / 1e6, places.get(key[:-1], -1), enters))
    return parts

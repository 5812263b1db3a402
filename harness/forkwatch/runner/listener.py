"""How a run tells whoever started it what is going on. This one says nothing."""

from typing import NamedTuple

from forkwatch.model.records import Cell, Pair
from forkwatch.model.summary import Summary


class Progress(NamedTuple):
    doing: str
    ok: int = 0
    hangs: int = 0
    failures: int = 0
    running: int = 0
    parked: int = 0
    seconds_left: float | None = None


class Listener:
    def note(self, text: str) -> None:
        pass

    def planned(self, cells: list[Cell], pairs: list[Pair], to_build: int, download: int) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass

    def belief(self, labels: list[str], trials: list[int], boundaries: list[float]) -> None:
        """A search's chance of a boundary after each candidate but the last."""

    def decided(self, part: Summary) -> None:
        """Some connected cells have had all their trials."""

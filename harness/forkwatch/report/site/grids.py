"""A scenario's cells as the dashboard's tables."""

from typing import NamedTuple

import pandas as pd

from forkwatch.model.metrics import START_METHOD, START_METHODS, TOTAL, is_version_axis
from forkwatch.model.records import axis_value
from forkwatch.model.summary import CellResult
from forkwatch.model.versions import version_order
from forkwatch.report import phrases
from forkwatch.report.site.state import Seen, Tracked, versions_of

_DEFAULT_METHOD = "default method"


class Square(NamedTuple):
    style: str
    text: str
    detail: str = ""
    signature: str | None = None


class Grid(NamedTuple):
    keys: list[str]
    columns: list[str]
    rows: list[tuple[list[str], list[Square]]]
    left_out: int = 0


NOT_MEASURED = Square("none", "–", "not measured")


def hang_square(cell: CellResult) -> Square:
    rate = cell.hang_rate
    if cell.status != "measured":
        return Square(cell.status, cell.status, (cell.reason or "")[:120])
    if not cell.trials:
        return NOT_MEASURED
    if rate.count:
        heat = 1 + (rate.count / rate.trials >= 0.25) + (rate.count / rate.trials >= 0.6)
        signature = cell.hangs[0].signature if cell.hangs else None
        return Square(
            f"hangs heat{heat}", f"▲ {rate.count}/{rate.trials}", f"hang, {phrases.interval(rate)}", signature
        )
    if cell.failure_rate.count:
        signature = cell.failures[0].signature if cell.failures else None
        return Square("fails", f"0/{rate.trials}", f"but {cell.failure_rate.count} failed", signature)
    return Square(
        "clean" if rate.high <= 0.2 else "thin", f"0/{rate.trials}", f"could be up to {phrases.percent(rate.high)}"
    )


def settings_of(cell: CellResult, *, start_method: bool = False) -> str:
    skipped = () if start_method else (START_METHOD,)
    words = [
        axis_value(axis, value) for axis, value in cell.at.items() if not is_version_axis(axis) and axis not in skipped
    ]
    words += [f"{name}={value}" for name, value in cell.variables.items() if f"env:{name}" not in cell.at]
    return ", ".join([*words, *cell.args, *["shaken"] * (cell.shake is not None)])


def _pivot(keys: list[dict[str, str]], columns: list[str], squares: list[Square], order: list[str], most: int) -> Grid:
    frame = pd.DataFrame(keys).fillna("")
    frame = frame.loc[:, (frame != "").any()]
    names = sorted(frame.columns, key=lambda name: (name == "settings", name == "python"))
    found: dict[tuple[str, ...], dict[str, Square]] = {}
    for row, column, square in zip(frame[names].to_numpy().tolist(), columns, squares, strict=True):
        found.setdefault(tuple(row), {})[column] = square
    shown = [column for column in order if column in columns]
    ordered = sorted(found, key=lambda row: [(bool(value), version_order(value), value) for value in row])
    rows = [(list(row), [found[row].get(column, NOT_MEASURED) for column in shown]) for row in ordered[-most:]]
    return Grid(names, shown, rows, len(ordered) - len(rows))


def hang_grid(cells: list[Seen], most: int = 300) -> Grid:
    return _pivot(
        [versions_of(seen.cell) | {"settings": settings_of(seen.cell)} for seen in cells],
        [seen.cell.start_method or _DEFAULT_METHOD for seen in cells],
        [hang_square(seen.cell) for seen in cells],
        [_DEFAULT_METHOD, *START_METHODS],
        most,
    )


def stack_of(cell: CellResult) -> str:
    versions = versions_of(cell)
    if "python" in versions:  # a skipped cell may know only its minor version
        versions["python"] = ".".join(versions["python"].split(".")[:2])
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _poison_square(cell: CellResult) -> Square:
    if "poisons_fork" not in cell.facts:
        return hang_square(cell) if cell.status != "measured" else NOT_MEASURED
    child = f"child: {cell.facts['child']}" if "child" in cell.facts else ""
    return (
        Square("hangs heat1", "▲ poisons", child)
        if cell.facts["poisons_fork"]
        else Square("clean", "does not poison", child)
    )


def fork_safety_grid(cells: list[Seen]) -> Grid | None:
    chosen = [seen.cell for seen in cells if seen.cell.scenario == "fork_safety"]
    stacks = sorted(
        {stack_of(cell): versions_of(cell).get("torch", "") for cell in chosen}.items(),
        key=lambda s: version_order(s[1]),
    )
    keys = [{"call": cell.params.get("call", ""), **cell.variables} for cell in chosen]
    order = [stack for stack, _ in stacks[-6:]]
    return _pivot(keys, [*map(stack_of, chosen)], [*map(_poison_square, chosen)], order, 100) if chosen else None


def main_step(cell: CellResult) -> str | None:
    """The step that the scenario is about."""
    return next((name for name in cell.steps if name not in ("import", "wait")), TOTAL if cell.steps else None)


def remedies(cells: list[Seen]) -> list[tuple[str, Grid]]:
    """For each stack on which some setting hangs or poisons fork, every setting that was tried on it."""
    by_stack: dict[str, list[CellResult]] = {}
    for seen in cells:
        if seen.cell.status == "measured" and seen.cell.trials and seen.cell.scenario != "fork_safety":
            by_stack.setdefault(stack_of(seen.cell), []).append(seen.cell)
    tables = []
    for stack, members in by_stack.items():
        if len(members) > 1 and any(cell.hang_rate.count or cell.facts.get("poisons_fork") for cell in members):
            members.sort(key=lambda cell: -(cell.hang_rate.value or 0))
            rows = [
                ([settings_of(c, start_method=True) or "as it is"], [hang_square(c), _cost(c), _poison_square(c)])
                for c in members
            ]
            tables.append((stack, Grid(["setting"], ["hangs", "cost when healthy", "fork afterwards"], rows)))
    return tables[-6:]


def _cost(cell: CellResult) -> Square:
    if (step := main_step(cell)) is None:
        return NOT_MEASURED
    timing = cell.steps[step]
    return Square("plain", phrases.seconds(timing.median), step + ("" if timing.alone else ", beside other trials"))


def case_of(tracked: Tracked) -> str:
    """A finding's scenario, with the settings that both of its arms share."""
    first, second = (
        settings_of(tracked.entry.summary.cell(id), start_method=True).split(", ") for id in tracked.finding.cells
    )
    return ", ".join([tracked.finding.scenario, *(word for word in second if word and word in first)])

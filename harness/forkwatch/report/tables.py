"""A summary's cells as tables, one for each block."""

import pandas as pd

from forkwatch.model.metrics import TOTAL, is_version_axis
from forkwatch.model.records import axis_value
from forkwatch.model.summary import CellResult, Summary
from forkwatch.model.versions import version_order
from forkwatch.report import phrases


def _row(cell: CellResult, axes: list[str]) -> dict[str, str]:
    row = {axis.rpartition(":")[2]: cell.at.get(axis, "") for axis in axes}
    if cell.status != "measured":
        return row | {"hangs": cell.status}
    row["hangs"] = phrases.rate_text(cell.hang_rate)
    if cell.failure_rate.count:
        row["failures"] = phrases.rate_text(cell.failure_rate)
    for name, timing in sorted(cell.steps.items(), key=lambda step: step[0] == TOTAL):
        row[f"{name} time" if name in row else name] = ("" if timing.alone else "~") + phrases.seconds(timing.median)
    row |= {
        name.replace("_", " "): phrases.fact_text(value)[:60] for name, value in cell.facts.items() if name != "error"
    }
    return row | {name.replace("_", " "): "varies" for name in cell.unstable_facts if name != "error"}


def block_tables(summary: Summary) -> list[tuple[str, pd.DataFrame]]:
    """Each table's title holds what its cells share, and its first columns what they do not."""
    blocks: dict[tuple[str, str], list[CellResult]] = {}
    for cell in summary.cells:
        blocks.setdefault((cell.block, cell.scenario), []).append(cell)
    tables = []
    for (block, scenario), cells in blocks.items():
        axes = phrases.varying_axes(cells)
        # A search adds its cells in any order.
        cells.sort(key=lambda cell: [version_order(value) for axis, value in cell.at.items() if is_version_axis(axis)])
        versions = [cell.packages | cell.at for cell in cells if cell.lock] or [cells[0].at]
        shared = [item for item in versions[0].items() if all(other.get(item[0]) == item[1] for other in versions)]
        words = [axis_value(*item) for item in shared if item[0] not in (*axes, "setuptools")]
        purpose = block.partition(" ")[2]  # a search names its blocks for what they are for
        frame = pd.DataFrame([_row(cell, axes) for cell in cells]).fillna("")
        tables.append((" · ".join(filter(None, [scenario, ", ".join(words), purpose])), frame.map(phrases.visible)))
    return tables

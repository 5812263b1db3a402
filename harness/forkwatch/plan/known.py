"""Checks a block's `known` entries against its pairs. An entry that matches none would be a control that never runs."""

from collections.abc import Sequence

from forkwatch.model.axes import axis_value
from forkwatch.model.errors import BadInput
from forkwatch.model.planning import Block, Plan
from forkwatch.model.records import Known
from forkwatch.model.sources import Source
from forkwatch.model.versions import same_value


def check_known(blocks: Sequence[Block], plan: Plan, *, traced: bool = False) -> None:
    """Refuses an entry that matches no pair.

    With `traced`, as on a night, an entry may instead name a release that a search blames. It is then refused only
    if it is a control, or starts where one of the block's fixed pairs does.
    """
    cells = {job.cell.id: job.cell for job in plan.jobs}
    for block in (block for block in blocks if block.known):
        pairs = [pair for pair in plan.pairs if cells[pair.cells[0]].block == block.name]
        matched = {entry for pair in pairs for entry in pair.known}
        ends = list(dict.fromkeys((pair.axis, *(cells[id].at[pair.axis] for id in pair.cells)) for pair in pairs))
        fixed = [end for end in ends if not any(Source.parse(text).is_open for text in block.vary.get(end[0], ()))]
        for entry in (entry for entry in block.known if entry not in matched):
            starts_alike = any(entry.axis in (None, axis) and same_value(entry.before, at) for axis, at, _ in fixed)
            if entry.control or starts_alike or not traced:
                raise _unmatched(
                    block, entry, [f"{axis_value(axis, before)} → {after}" for axis, before, after in ends]
                )


def _unmatched(block: Block, entry: Known, steps: list[str]) -> BadInput:
    existing = f"It compares: {'; '.join(steps[:40])}." if steps else "It compares nothing."
    return BadInput(
        f"the {'self-check' if entry.control else 'known entry'} {entry.before} → {entry.after} matches nothing in the "
        f"block {block.name}. {existing} Correct the entry, or remove it."
    )

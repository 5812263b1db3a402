"""The cells that are followed from night to night."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from forkwatch.environments.cache import digest
from forkwatch.environments.dating import exact_pin
from forkwatch.environments.resolution import Resolution
from forkwatch.model.axes import LOCK, PYTHON, TONIGHT
from forkwatch.model.errors import BadInput
from forkwatch.model.locks import lock_name
from forkwatch.model.nights import Baseline, Blamed
from forkwatch.model.planning import Block, Job
from forkwatch.model.records import Pair
from forkwatch.model.sources import LATEST, Source
from forkwatch.plan.cells import make_plan
from forkwatch.plan.known import check_known
from forkwatch.privacy.given import unguessable
from forkwatch.runner.lifecycle import Session, definite
from forkwatch.runner.recorder import portable


@dataclass
class NightlyCell:
    block: Block
    key: str
    job: Job
    lock: str | None
    setup: str
    baseline: Baseline | None
    pair: Pair | None = None  # with the last good lock
    drift: Pair | None = None  # with the anchor
    blamed: list[Blamed] = field(default_factory=list)  # for tonight's regressions against the last good lock
    accepted: list[Blamed] = field(default_factory=list)  # the known hangs and failures that tonight's lock has

    @property
    def id(self) -> str:
        return self.job.cell.id

    @property
    def is_unchanged(self) -> bool:
        baseline = self.baseline
        return bool(baseline and (baseline.lock, baseline.setup) == (self.lock, self.setup) and not baseline.unsettled)


def _dated(block: Block, night: str, pre: bool) -> Block:
    """Returns the block dated tonight, unless it pins old releases, which keep the dependencies of their day."""
    values = [value for values in block.vary.values() for value in values]
    pinned = values or any(map(exact_pin, (*block.requirements, *block.scenario.dependencies)))
    if block.as_of or block.lock or (pinned and not any(Source.parse(value).is_open for value in values)):
        return block
    return msgspec.structs.replace(block, as_of=night, pre=block.pre or pre)


def _key(block: Block, tonight: Block, job: Job) -> str:
    """Returns the name of a cell's baseline, which stays the same when `latest` moves on."""
    at = {
        axis: LATEST if LATEST in block.vary.get(axis, ()) and value not in block.vary[axis] else value
        for axis, value in job.cell.at.items()
        if axis != LOCK and (axis != PYTHON or block.python)
    }
    settings = [unguessable([block], each) for each in (job.cell.args, block.env, at)]
    return f"{block.name}-{digest(job.cell.scenario, *settings, tonight.pre)[:8]}"


def nightly_cells(
    session: Session, blocks: Sequence[Block], night: str, pre: bool, baselines: dict[str, Baseline]
) -> tuple[list[NightlyCell], list[Pair]]:
    """Returns tonight's cells, and the pairs that their blocks compare among themselves."""
    followed, pairs = list[NightlyCell](), list[Pair]()
    for block in blocks:
        if block.locks:
            raise BadInput(
                f"the block {block.name} has several locks, and a night compares each lock with its own last good "
                "one. Give each lock a block, or compare them with `forkwatch matrix`."
            )
        tonight = definite(session, _dated(block, night, pre))
        plan = make_plan([tonight], session.recorder.run.header.seed)
        check_known([block], plan, traced=True)
        pairs += plan.pairs
        resolved = session.resolver.resolve(plan.jobs)
        for job in plan.jobs:
            job.cell.at[LOCK] = TONIGHT
            resolution = resolved[job.cell.id]
            lock = lock_name(resolution.lock) if isinstance(resolution, Resolution) else None
            key, setup = _key(block, tonight, job), digest(portable(block), job.cell.script)[:8]
            followed.append(NightlyCell(block, key, job, lock, setup, baselines.get(key)))
    return followed, pairs

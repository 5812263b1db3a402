"""The plain run: blocks in, summary out."""

from collections.abc import Sequence

from forkwatch.model.planning import Block
from forkwatch.model.summary import Summary
from forkwatch.plan.cells import make_plan, refuse_if_huge
from forkwatch.runner.session import Options, Session
from forkwatch.runner.settling import settle


def measure_blocks(kind: str, blocks: Sequence[Block], options: Options) -> Summary:
    refuse_if_huge(blocks)
    with Session(kind, blocks, options) as session:
        plan = make_plan([settle(session.cache, block) for block in blocks], session.run.header.seed)
        session.measure(plan, session.prepare(plan))
        return session.finish(session.summary())

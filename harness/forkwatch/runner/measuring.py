"""The plain run: blocks in, summary out."""

from collections.abc import Sequence
from dataclasses import replace

from forkwatch.environments.building import build
from forkwatch.environments.resolving import resolve
from forkwatch.model.errors import BadInput, Unavailable
from forkwatch.model.planning import Block
from forkwatch.model.summary import Summary
from forkwatch.plan.cells import make_plan, refuse_if_huge
from forkwatch.plan.groups import shard_of
from forkwatch.runner.listener import Progress
from forkwatch.runner.needs import unmet_need
from forkwatch.runner.session import Options, Session
from forkwatch.runner.settling import settle


def measure_blocks(kind: str, blocks: Sequence[Block], options: Options) -> Summary:
    refuse_if_huge(blocks)
    if options.cluster and options.shard:
        raise BadInput("--cluster splits the plan by itself. Leave out --shard.")
    if options.cluster:  # there is no folder of ours to resume, only shards that are already stored
        options = replace(options, resume=False, resume_if_possible=options.resume)
    with Session(kind, blocks, options) as session:
        plan = make_plan([settle(session.cache, block) for block in blocks], session.run.header.seed)
        if options.cluster and not options.dry_run:
            from forkwatch.runner.cluster import measure_on_cluster

            return measure_on_cluster(session, plan, options.cluster)
        if options.shard:
            plan = shard_of(plan, *options.shard)
        session.measure(plan, session.prepare(plan))
        return session.finish(session.summary())


def build_environments(blocks: Sequence[Block], options: Options) -> list[str]:
    """Fills the cache, as a CI image would, and stores nothing. Returns why any environment could not be built."""
    problems = []
    with Session("build", blocks, replace(options, dry_run=True)) as session:
        plan = make_plan([settle(session.cache, block) for block in blocks])
        session.prepare(plan)
        for recipe, job in {job.recipe: job for job in plan.jobs if not unmet_need(job, allow_mps=False)}.items():
            if session.interrupted:
                raise KeyboardInterrupt
            options.listener.progress(Progress(f"building for {job.cell.label}"))
            try:
                build(session.cache, resolve(session.cache, recipe))
            except Unavailable as error:
                problems.append(f"{job.cell.label} is unavailable: {error}")
    return problems

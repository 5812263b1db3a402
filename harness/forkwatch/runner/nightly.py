"""Tonight's newest releases beside the last good lock, on one machine, interleaved."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from forkwatch.environments.cache import digest
from forkwatch.environments.resolving import Resolution, exact_pin, today
from forkwatch.findings.summary import size_of
from forkwatch.model.locks import lock_name, versions_in
from forkwatch.model.metrics import LAST_GOOD, LOCK, RATE_OUTCOMES, TONIGHT
from forkwatch.model.planning import Block, Job, Plan
from forkwatch.model.records import Pair
from forkwatch.model.summary import Finding, Summary
from forkwatch.plan.cells import known_between, make_pair, make_plan, refuse_if_huge, share_alpha
from forkwatch.plan.groups import connected
from forkwatch.plan.values import LATEST, is_range
from forkwatch.runner.baselines import Baseline, last_baselines
from forkwatch.runner.blaming import Blamer, exactly, variant
from forkwatch.runner.needs import unmet_need
from forkwatch.runner.readings import Target
from forkwatch.runner.session import OUT_OF_BUDGET, Options, Session
from forkwatch.runner.settling import settle
from forkwatch.stats.intervals import exact_interval

_TIGHTENED_CELLS, _TIGHTENING_TRIALS = 3, 10

replace = msgspec.structs.replace


@dataclass
class _Watch:
    """One cell, followed from night to night."""

    block: Block
    key: str
    job: Job
    lock: str | None
    baseline: Baseline | None
    pair: Pair | None = None
    regressed: bool = False

    @property
    def is_unchanged(self) -> bool:
        return bool(self.baseline and self.baseline.lock == self.lock and not self.baseline.unsettled)


def _floating(block: Block, night: str, pre: bool) -> Block:
    """A block that pins old releases keeps their dependencies. Any other gets everything that is out tonight."""
    values = [value for values in block.vary.values() for value in values]
    pinned = values or any(map(exact_pin, (*block.requirements, *block.scenario.dependencies)))
    if block.as_of or block.lock or (pinned and not any(value == LATEST or is_range(value) for value in values)):
        return block
    return replace(block, as_of=night, pre=block.pre or pre)


def _key(block: Block, settled: Block, job: Job) -> str:
    """Stays the same when `latest` moves on."""
    at = {
        axis: LATEST if LATEST in block.vary.get(axis, ()) and value not in block.vary[axis] else value
        for axis, value in job.cell.at.items()
        if axis != LOCK and (axis != "python" or block.python)
    }
    return f"{block.name}-{digest(job.cell.scenario, job.cell.args, block.env, at, settled.pre)[:8]}"


def nightly(blocks: Sequence[Block], as_of: str | None, pre: bool, options: Options) -> Summary:
    refuse_if_huge(blocks)
    night = as_of or today()
    with Session("nightly", blocks, options, (night, pre)) as session:
        session.run.header.as_of = night
        baselines, locks = last_baselines(options.results, night)
        watches, inner = _watches(session, blocks, night, pre, baselines)
        plan = _tonights_plan(watches, inner, locks)
        planned = {job.cell.id for job in plan.jobs}
        resting = sum(watch.job.cell.id not in planned for watch in watches)
        if resting:
            session.listener.note(f"{resting} cell(s) have nothing new, and rest tonight.")
        session.measure(plan, session.prepare(plan), announce=False)
        summary = session.summary()
        if options.dry_run:
            return summary
        summary = _narrowed(session, summary, watches, locks)
        summary.warnings += dict.fromkeys(
            f"the block {watch.block.name} keeps a baseline that could not be built. "
            "If it never can be again, rename the block to start a new one"
            for watch in watches
            if watch.pair and summary.cell(watch.pair.cells[0]).status == "unavailable"
        )
        baselines |= {watch.key: kept for watch in watches if (kept := _handed_on(watch, summary))}
        for baseline in baselines.values():
            session.writer.add_lock(session.run.locks.get(baseline.lock) or locks[baseline.lock])
        summary.search = {"night": night, "baselines": msgspec.to_builtins(baselines)}
        return session.finish(summary)


def _watches(
    session: Session, blocks: Sequence[Block], night: str, pre: bool, baselines: dict[str, Baseline]
) -> tuple[list[_Watch], list[Pair]]:
    watches, pairs = list[_Watch](), list[Pair]()
    for block in blocks:
        settled = settle(session.cache, _floating(block, night, pre))
        plan = make_plan([settled], session.run.header.seed)
        pairs += plan.pairs
        for job in plan.jobs:
            job.cell.at[LOCK] = TONIGHT
            runs_here = not unmet_need(job, allow_mps=session.options.allow_mps)
            resolution = session.resolution(job.recipe) if runs_here else None
            lock = lock_name(resolution.lock) if isinstance(resolution, Resolution) else None
            key = _key(block, settled, job)
            watches.append(_Watch(block, key, job, lock, baselines.get(key)))
    return watches, pairs


def _tonights_plan(watches: list[_Watch], inner: list[Pair], locks: dict[str, str]) -> Plan:
    """What is new comes first, with the controls. What is left of the night goes to the weakest bounds."""
    by_cell = {watch.job.cell.id: watch for watch in watches}
    jobs: list[Job] = []
    pairs: list[Pair] = []
    resting: list[_Watch] = []
    for group in connected(Plan(tuple(watch.job for watch in watches), tuple(inner))):
        members = [by_cell[job.cell.id] for job in group.jobs]
        if all(watch.is_unchanged for watch in members) and not any(pair.is_control() for pair in group.pairs):
            resting += members
            continue
        jobs += group.jobs
        pairs += group.pairs
        for watch in members:
            if watch.baseline and watch.lock and watch.baseline.lock != watch.lock:
                recipe = exactly(versions_in(locks[watch.baseline.lock]))
                jobs.append(old := variant(watch.job, watch.block.name, recipe, {LOCK: LAST_GOOD}))
                pairs.append(make_pair(watch.block, old.cell, watch.job.cell, LOCK))
                watch.pair = pairs[-1]

    def doubt(watch: _Watch) -> float:
        low, high = exact_interval(watch.baseline.hangs, watch.baseline.trials) if watch.baseline else (0, 1)
        return high - low

    weakest = sorted(resting, key=doubt, reverse=True)[:_TIGHTENED_CELLS]
    jobs += [replace(watch.job, trials=watch.job.trials or _TIGHTENING_TRIALS) for watch in weakest]
    return Plan(tuple(jobs), share_alpha(pairs))


def _narrowed(session: Session, summary: Summary, watches: list[_Watch], locks: dict[str, str]) -> Summary:
    """Each regression between two locks gives way to a finding that names the release, where one can be found."""
    findings: list[Finding] = []
    notes: list[str] = []
    for finding in summary.findings:
        watch = next((watch for watch in watches if watch.pair and watch.pair.cells == finding.cells), None)
        named = [finding]
        if watch and watch.baseline and finding.fails:
            signature = finding.symptoms[0].signature if finding.symptoms else None
            if (earlier := watch.baseline.blamed.get(finding.metric)) and earlier[3] == signature:
                finding.axis, finding.before, finding.after = earlier[:3]
                finding.known = any(k.metric == finding.metric for k in known_between(watch.block, *earlier[:3]))
                finding.notes.append("An earlier night named this release; tonight's lock still has the fault.")
            elif not session.must_stop:
                session.listener.note(f"{watch.job.cell.scenario} has regressed. Looking for the release.")
                blamer = Blamer(session, watch.block, Target(finding.metric, signature))
                blamer.between_locks(watch.job, locks[watch.baseline.lock], session.run.locks[str(watch.lock)])
                named = [each for each in blamer.blame.findings if each.kind == finding.kind] or named
                notes += [*blamer.blame.notes, *blamer.blame.undecided]
            if named[0].axis != LOCK:
                watch.baseline.blamed[finding.metric] = (named[0].axis, named[0].before, named[0].after, signature)
            watch.regressed = watch.regressed or any(each.fails for each in named)
        findings += named
    whole = session.summary()
    whole.findings, whole.problems, whole.warnings = findings, summary.problems, [*summary.warnings, *notes]
    return whole


def _lacks_its_baseline(watch: _Watch, summary: Summary) -> bool:
    """Whether the last good lock gave no trial, so that tonight's was compared with nothing."""
    return watch.pair is not None and not summary.cell(watch.pair.cells[0]).trials


def _handed_on(watch: _Watch, summary: Summary) -> Baseline | None:
    """Tonight's lock becomes the baseline only once it has been shown to be no worse."""
    cell = next((cell for cell in summary.cells if cell.id == watch.job.cell.id), None)
    if cell is None or not cell.lock or not cell.outcomes["ok"] + cell.outcomes["hang"]:
        return watch.baseline
    involved = [each for each in summary.comparisons if cell.id in each.cells]
    open_ = [each for each in involved if each.verdict == "undecided"]
    cut_short = bool(open_) and OUT_OF_BUDGET in summary.warnings
    # Two arms that both hang can stay undecided for ever, so there it is enough to look no worse.
    worse = [
        each
        for each in open_
        if each.axis == LOCK and each.metric in RATE_OUTCOMES and size_of(each.arms[1]) > size_of(each.arms[0])
    ]
    if watch.pair and (watch.regressed or worse or cut_short or _lacks_its_baseline(watch, summary)):
        return watch.baseline
    earlier = watch.baseline if watch.baseline and watch.baseline.lock == cell.lock else Baseline(cell.lock)
    failing = any(finding.fails and cell.id in finding.cells for finding in summary.findings)
    return Baseline(
        cell.lock, earlier.trials + cell.trials, earlier.hangs + cell.outcomes["hang"], failing or cut_short
    )

"""One invocation: its cache, sandbox, run folder and scheduler, from the plan to the summary."""

import contextlib
import datetime
import math
import os
import random
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Self

import msgspec

from forkwatch.environments.building import download_size, is_built
from forkwatch.environments.cache import Cache, digest
from forkwatch.environments.resolving import Resolution, resolve, today
from forkwatch.findings.summary import summarize
from forkwatch.model.errors import BadInput, Unavailable
from forkwatch.model.planning import Block, Job, Plan, Recipe
from forkwatch.model.records import Header
from forkwatch.model.run import Run
from forkwatch.model.summary import Summary
from forkwatch.runner.describing import describe_cells
from forkwatch.runner.limits import Limits, noticing_the_end
from forkwatch.runner.listener import Listener, Progress
from forkwatch.runner.needs import unmet_need
from forkwatch.runner.scheduler import Scheduler
from forkwatch.store.machine import this_machine
from forkwatch.store.privacy import Scrubber, looks_secret
from forkwatch.store.reading import DamagedRun, read_header, read_run, run_folders, stored_locks, stored_signatures
from forkwatch.store.writing import RunWriter, check_writable
from forkwatch.trial.execute import Setting
from forkwatch.trial.resources import usable_cores, usable_memory
from forkwatch.trial.sandbox import Sandbox
from forkwatch.trial.variables import influential_variables

OUT_OF_BUDGET = "the budget ran out before every comparison was decided"


@dataclass(frozen=True)
class Options:
    results: Path = Path("results")
    jobs: int | None = None
    seed: int | None = None
    budget: float | None = None
    memory_limit: int | None = None
    dry_run: bool = False
    resume: bool = False
    resume_if_possible: bool = False
    shard: tuple[int, int] | None = None
    cluster: str | None = None
    gpus: int = 0
    allow_mps: bool = False
    listener: Listener = field(default_factory=Listener)


class Session:
    """Use as a context manager. `request` is whatever tells this invocation from others, for --resume."""

    def __init__(self, kind: str, blocks: Sequence[Block], options: Options, request: object = None) -> None:
        self.options, self.listener = options, options.listener
        if not options.dry_run:
            check_writable(options.results)
        self.cache = Cache()
        self.limits = Limits(options.jobs or usable_cores(), usable_memory() // 2)
        self.limits.until = time.monotonic() + (
            options.budget - min(2.0, options.budget / 10) if options.budget else math.inf
        )  # leaves time to sum up
        self.given = [(n, v) for b in blocks for n, vs in (*b.vary_env.items(), *_singles(b.env)) for v in vs]
        self._resumed: Path | None = None
        self.run = Run(self._new_header(kind, digest(kind, _portable(blocks), request), blocks))
        if options.resume or (options.resume_if_possible and not options.dry_run):
            self._resumed = self._unfinished_run()
        if self._resumed:
            self.run = read_run(self._resumed)
            self.listener.note(f"Carrying on with {self._resumed.name}, from its stored trials.")
        elif options.resume:
            raise BadInput(
                f"{options.results} holds no unfinished run of this very command on this machine. "
                "Repeat the command exactly, with the script unchanged, or leave out --resume."
            )
        self.seen_before = stored_signatures(options.results, self.run.header.run)
        self.cut_short = False
        self._exits = contextlib.ExitStack()
        self._resolved: dict[Recipe, Resolution | Unavailable] = {}
        self._scheduler: Scheduler | None = None
        self._writer: RunWriter | None = None

    def _new_header(self, kind: str, plan: str, blocks: Sequence[Block]) -> Header:
        now = datetime.datetime.now(datetime.UTC)
        days = {block.as_of for block in blocks}
        return Header(
            run=f"{now:%Y%m%dT%H%M%S}.{now.microsecond // 1000:03}Z-{kind}-{secrets.token_hex(2)}",
            kind=kind,
            started=f"{now:%Y-%m-%dT%H:%M:%SZ}",
            machine=this_machine(),
            forkwatch=metadata.version("forkwatch"),
            plan=plan,
            seed=random.randrange(10**6) if self.options.seed is None else self.options.seed,
            jobs=self.limits.slots,
            as_of=days.pop() if len(days) == 1 else None,
            shard=self.options.shard,
            inherited=influential_variables(),
        )

    def _unfinished_run(self) -> Path | None:
        wanted = self.run.header
        for folder in reversed(run_folders(self.options.results)):
            with contextlib.suppress(DamagedRun):
                if folder.parent.name == wanted.machine.name and not (folder / "summary.json").exists():
                    header = read_header(folder)
                    if (header.plan, header.shard) == (wanted.plan, wanted.shard):
                        return folder
        return None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exits:
            exits.callback(self.cache.release)
            exits.enter_context(noticing_the_end(self.limits, self.cache))
            self.sandbox = exits.enter_context(Sandbox())
            self._exits = exits.pop_all()
        if self.sandbox.refusal:
            self.listener.note(
                f"Namespaces are not in use ({self.sandbox.refusal}). Trials share this machine's network and "
                "/dev/shm, so they run one at a time; --overlap lifts that for a script that cannot collide."
            )
        for name in dict.fromkeys(name for name, value in self.given if looks_secret(name, value)):
            self.listener.note(f"The value of {name} looks like a secret, so it is not stored. Better to export it.")
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def interrupted(self) -> bool:
        return self.limits.interrupted.is_set()

    @property
    def must_stop(self) -> bool:
        return self.interrupted or self.cut_short or time.monotonic() >= self.limits.until

    @property
    def writer(self) -> RunWriter:
        """The run's folder is made only now, when there is something to put in it."""
        if self._writer is None:
            scrubber = Scrubber(os.environ, self.given)
            if self._resumed:
                self._writer = RunWriter(self._resumed, self.run, scrubber)
            else:
                self._writer = RunWriter.create(self.options.results, self.run.header, scrubber)
            self.run = self._exits.enter_context(self._writer).run
        return self._writer

    def resolution(self, recipe: Recipe) -> Resolution | Unavailable:
        if recipe not in self._resolved:
            try:
                self._resolved[recipe] = resolve(self.cache, recipe, fetch=not self.options.dry_run)
            except Unavailable as error:
                self._resolved[recipe] = error
            except OSError as error:
                self._resolved[recipe] = Unavailable(f"cannot write to the cache: {error.strerror}")
        return self._resolved[recipe]

    def _recipe(self, job: Job) -> Recipe:
        """A resumed cell keeps the versions that it started with, whatever has been published since."""
        stored = self.run.cells.get(job.cell.id)
        if self._resumed and stored and stored.as_of and job.recipe.requirements and stored.as_of < today():
            return msgspec.structs.replace(job.recipe, as_of=stored.as_of)
        return job.recipe

    def prepare(self, plan: Plan, *, announce: bool = True) -> dict[str, Resolution]:
        """Resolves the plan's environments and records its cells. Returns the resolution of each cell that can run."""
        unmet = {job.cell.id: unmet_need(job, allow_mps=self.options.allow_mps) for job in plan.jobs}
        recipes = {job.cell.id: self._recipe(job) for job in plan.jobs if not unmet[job.cell.id]}
        if pending := [recipe for recipe in dict.fromkeys(recipes.values()) if recipe not in self._resolved]:
            self.listener.progress(Progress("resolving environments"))
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(self.resolution, pending))
        if self.interrupted and self._writer is None:
            raise KeyboardInterrupt
        results = {id: self._resolved[recipe] for id, recipe in recipes.items()}
        resolutions = {id: result for id, result in results.items() if isinstance(result, Resolution)}
        cells = describe_cells(
            plan.jobs,
            {**results, **{id: why for id, why in unmet.items() if why}},
            self.sandbox.isolation,
            cancelled=self.cache.cancelled.is_set(),
        )
        if announce:
            missing = {each.key: each for each in resolutions.values() if not is_built(self.cache, each)}
            self.listener.planned(cells, [*plan.pairs], len(missing), download_size(self.cache, missing.values()))
        if self.options.dry_run:
            self.run.cells |= {cell.id: cell for cell in cells}
            return resolutions
        for resolution in {each.key: each for each in resolutions.values()}.values():
            self.writer.add_lock(resolution.lock)
        for cell in cells:
            stored = self.run.cells.get(cell.id)
            if not (stored and stored.status == "skipped"):
                self.writer.add_cell(cell)
        for pair in plan.pairs:
            self.writer.add_pair(pair)
        return resolutions

    def measure(self, plan: Plan, resolutions: dict[str, Resolution], *, announce: bool = True) -> None:
        if self.options.dry_run:
            return
        if self._scheduler is None:
            setting = Setting(
                self.sandbox,
                self.cache.probe(),
                self.options.memory_limit or usable_memory() // 2,
                len(self.run.header.machine.gpus),
            )
            self._scheduler = Scheduler(self.cache, setting, self.writer, self.limits, self.listener)

        def decided(cells: list[str]) -> None:
            if announce:
                self.listener.decided(summarize(self.run, self.seen_before, only=cells))

        if self.options.budget:  # locks that no run has measured go first; the scheduler puts controls before them
            measured = stored_locks(self.options.results, self.run.header.run)
            plan = Plan(
                tuple(sorted(plan.jobs, key=lambda job: self.run.cells[job.cell.id].lock in measured)), plan.pairs
            )
        self.cut_short |= not self._scheduler.measure(plan, resolutions, decided)

    def summary(self) -> Summary:
        summary = summarize(self.run, self.seen_before, complete=not (self.interrupted or self.options.dry_run))
        if self.cut_short and not self.interrupted:
            summary.warnings.append(OUT_OF_BUDGET)
            if not any(cell.trials for cell in summary.cells):
                summary.problems.append("the budget ran out before any trial had finished")
        return summary

    def finish(self, summary: Summary) -> Summary:
        if summary.complete:
            self.writer.finish(summary)
        return summary


def _singles(variables: dict[str, str]) -> list[tuple[str, tuple[str, ...]]]:
    return [(name, (value,)) for name, value in variables.items()]


def _portable(blocks: Sequence[Block]) -> list[Block]:
    """Without the paths that differ between two checkouts of one matrix, so that its shards agree on the plan."""
    replace = msgspec.structs.replace
    return [replace(b, scenario=replace(b.scenario, path=None), lock=b.lock and Path(b.lock).name) for b in blocks]

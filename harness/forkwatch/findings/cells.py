"""One cell's trials become its rates, times and facts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from forkwatch.model.metrics import FAILURE_RATE, HANG_RATE, OUTCOMES, RATE_OUTCOMES, TOTAL
from forkwatch.model.records import Trial
from forkwatch.model.run import Run
from forkwatch.model.summary import CellResult, Fact, Rate, Symptom, Timing
from forkwatch.stats.intervals import exact_interval
from forkwatch.stats.latency import quantile


def fails(trial: Trial, metric: str, signature: str | None = None) -> bool:
    return trial.outcome in RATE_OUTCOMES[metric] and signature in (None, trial.signature)


def rate_from(count: int, trials: int) -> Rate:
    low, high = exact_interval(count, trials)
    return Rate(round(count / trials, 4) if trials else None, round(low, 4), round(high, 4), count, trials)


def rate_of(trials: Sequence[Trial], metric: str, signature: str | None = None) -> Rate:
    return rate_from(sum(fails(trial, metric, signature) for trial in trials), len(trials))


def step_names(trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials if trial.outcome == "ok" for name in (*trial.steps, TOTAL)))


def times_of(trials: Sequence[Trial], step: str, *, alone: bool) -> list[float]:
    """From healthy trials only: a hang is never turned into a time."""
    usable = [trial for trial in trials if trial.outcome == "ok" and (trial.alone or not alone)]
    return [trial.seconds for trial in usable] if step == TOTAL else [t.steps[step] for t in usable if step in t.steps]


def timing_of(trials: Sequence[Trial], step: str) -> Timing | None:
    """From the trials that ran alone if there are a few, or else from all, and then marked so."""
    solo, every = times_of(trials, step, alone=True), times_of(trials, step, alone=False)
    alone = len(solo) >= min(3, len(every))
    if not (times := sorted(solo if alone else every)):
        return None
    median, p90, p10, p25, p75 = (round(quantile(times, share), 7) for share in (0.5, 0.9, 0.1, 0.25, 0.75))
    return Timing(median, p90, p10, p25, p75, len(times), alone)


def facts_of(trials: Sequence[Trial]) -> dict[str, Fact]:
    """Healthy trials speak first: one that was cut short may not have made all of its forks."""
    facts: dict[str, Fact] = {}
    for healthy in (True, False):
        seen: dict[str, dict[bytes, Any]] = {}
        for trial in trials:
            for name, value in trial.facts.items() if (trial.outcome == "ok") == healthy else ():
                if name not in facts and len(values := seen.setdefault(name, {})) < 10:
                    values.setdefault(msgspec.json.encode(value, order="sorted"), value)
        facts |= {name: Fact(tuple(values.values())) for name, values in seen.items()}
        if not healthy and (counts := [count for count in seen.get("forks", {}).values() if isinstance(count, int)]):
            facts["forks"] = Fact((max(counts),), partial=True)
    return facts


def with_warm_up(run: Run, cell: str) -> list[Trial]:
    warm_up = run.warm_up(cell)
    return [*([warm_up] if warm_up else []), *run.counted(cell)]


def symptoms_of(run: Run, trials: Sequence[Trial], metric: str, seen_before: set[str]) -> list[Symptom]:
    failed = [trial for trial in trials if fails(trial, metric) and trial.signature]
    symptoms = []
    for signature, count in Counter(str(trial.signature) for trial in failed).most_common():
        kinds = Counter(trial.kind or trial.outcome for trial in failed if trial.signature == signature)
        symptom = Symptom(signature=signature, count=count, kind=kinds.most_common(1)[0][0])
        symptom.new = signature not in seen_before
        if accounts := run.accounts.get(signature):
            own = run.cells[trials[0].cell]
            account = max(
                accounts, key=lambda a: (a.cell == own.id, run.cells.get(a.cell, own).scenario == own.scenario)
            )
            symptom.title, symptom.explanation = account.title, account.explanation
        symptoms.append(symptom)
    return symptoms


def summarize_cell(run: Run, id: str, seen_before: set[str]) -> CellResult:
    trials, everything = run.counted(id), with_warm_up(run, id)
    outcomes, facts = Counter(trial.outcome for trial in trials), facts_of(everything)
    return CellResult(
        **msgspec.structs.asdict(run.cells[id]),
        trials=len(trials),
        uncounted=len(run.trials.get(id, ())) - len(everything),
        outcomes={outcome: outcomes[outcome] for outcome in OUTCOMES},  # type: ignore[index]
        hang_rate=rate_of(trials, HANG_RATE),
        failure_rate=rate_of(trials, FAILURE_RATE),
        steps={name: timing for name in step_names(trials) if (timing := timing_of(trials, name))},
        facts={name: fact.values[0] for name, fact in facts.items() if len(fact.values) == 1},
        unstable_facts={name: fact.values for name, fact in facts.items() if len(fact.values) > 1},
        fork_sites=dict(Counter(fork.site.place for fork in run.audits.get(id, ()))),
        audit=list({fork.site: fork for fork in reversed(run.audits.get(id, []))}.values())[::-1][:10],
        start_methods_used=tuple(sorted({method for trial in everything for method in trial.methods})),
        leftovers=tuple(sorted({name for trial in trials for name in trial.leftovers})),
        hangs=symptoms_of(run, trials, HANG_RATE, seen_before),
        failures=symptoms_of(run, trials, FAILURE_RATE, seen_before),
    )

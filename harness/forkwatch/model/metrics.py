"""What is measured, and what it is called in JSON, in the terminal and in asv."""

from typing import NamedTuple

HANG_RATE = "hang_rate"
FAILURE_RATE = "failure_rate"
RATE_OUTCOMES = {HANG_RATE: ("hang",), FAILURE_RATE: ("error", "crash")}
OUTCOMES = ("ok", "hang", "error", "crash")
TOTAL = "total"
EVERYTHING = (HANG_RATE, FAILURE_RATE, "step:*", "fact:*")

# Axes along which whole environments are compared: last night's and tonight's, or those of two stored runs.
LOCK, RUN = "lock", "run"
TONIGHT, LAST_GOOD = "tonight", "last good"
START_METHOD = "start_method"
START_METHODS = ("fork", "spawn", "forkserver")


def is_metric(text: str) -> bool:
    kind, _, name = text.partition(":")
    return text in RATE_OUTCOMES or (kind in ("step", "fact") and bool(name))


def selects(metrics: tuple[str, ...], metric: str) -> bool:
    """Whether a list that may hold `step:*` or `fact:*` covers this metric."""
    return metric in metrics or f"{metric.partition(':')[0]}:*" in metrics


def is_version_axis(axis: str) -> bool:
    """Packages and Python have a before and an after. Start methods, `param:` and `env:` axes do not."""
    return axis != START_METHOD and ":" not in axis


class Benchmark(NamedTuple):
    """One asv benchmark: a metric of the cells of some scenarios (all of them, if none is named)."""

    name: str
    title: str
    unit: str
    metric: str
    scenarios: tuple[str, ...] = ()


HANGS = Benchmark("hang_rate.track_hangs", "Hang rate", "hangs per trial", HANG_RATE)
FAILURES = Benchmark("hang_rate.track_failures", "Failure rate", "failures per trial", FAILURE_RATE)
PROBE = Benchmark("device_probe.track_probe", "Device-probe latency", "seconds", "step:probe", ("device_probe",))
IMPORT = Benchmark("device_probe.track_import", "Import time", "seconds", "step:import", ("device_probe",))
INIT = Benchmark("process_group.track_init", "Process-group init time", "seconds", "step:init", ("process_group",))
POISONS = Benchmark("fork_safety.track_poisons_fork", "Poisons fork", "1 if it does", "fact:poisons_fork")
BENCHMARKS = (HANGS, FAILURES, PROBE, IMPORT, INIT, POISONS)

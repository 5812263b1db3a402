"""Finds the release that made start-up hang, slow down or poison fork, and says why."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forkwatch.api import measure as measure
    from forkwatch.model.errors import BadInput as BadInput
    from forkwatch.model.errors import CannotMeasure as CannotMeasure
    from forkwatch.model.errors import ForkwatchError as ForkwatchError
    from forkwatch.model.metrics import FAILURES as FAILURES
    from forkwatch.model.metrics import HANGS as HANGS
    from forkwatch.model.metrics import IMPORT as IMPORT
    from forkwatch.model.metrics import INIT as INIT
    from forkwatch.model.metrics import POISONS as POISONS
    from forkwatch.model.metrics import PROBE as PROBE
    from forkwatch.model.metrics import step_benchmark as step_benchmark
    from forkwatch.model.planning import Block as Block
    from forkwatch.model.planning import Scenario as Scenario
    from forkwatch.model.summary import Summary as Summary
    from forkwatch.plan.blocks import read_block as read_block
    from forkwatch.report.frames import load_findings as load_findings
    from forkwatch.report.frames import load_results as load_results
    from forkwatch.runner.measuring import measure_blocks as measure_blocks
    from forkwatch.runner.session import Options as Options
    from forkwatch.runner.suites import track as track

_HOMES = {
    "api": "measure",
    "report.frames": "load_findings load_results",
    "runner.measuring": "measure_blocks",
    "runner.session": "Options",
    "runner.suites": "track",
    "plan.blocks": "read_block",
    "model.planning": "Block Scenario",
    "model.summary": "Summary",
    "model.errors": "BadInput CannotMeasure ForkwatchError",
    "model.metrics": "FAILURES HANGS IMPORT INIT POISONS PROBE step_benchmark",
}
__all__ = [name for names in _HOMES.values() for name in names.split()]


def __getattr__(name: str) -> object:
    # Imported late: pandas alone takes longer to import than `forkwatch --help` may take in all.
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"forkwatch.{module}"), name)
    raise AttributeError(f"module 'forkwatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]

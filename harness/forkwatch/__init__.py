"""Finds the release that made start-up hang, slow down or poison fork, and says why."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forkwatch.report.frames import load_findings, load_results

__all__ = ["load_findings", "load_results"]


def __getattr__(name: str) -> object:
    # Imported late: pandas takes longer to import than `forkwatch --help` may take in all.
    if name in __all__:
        return getattr(importlib.import_module("forkwatch.report.frames"), name)
    raise AttributeError(f"module 'forkwatch' has no attribute {name!r}")

"""Tells when each of pytest's tests begins and ends, fixtures included, and whether it failed."""

from __future__ import annotations

import os
import sys

from forkwatch_probe._events import emit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


class _Plugin:
    def __init__(self) -> None:
        self._config: Any = None
        self._outcome = ""  # of the running test so far, if there is one
        # A test may run pytest itself, and those inner tests are its own affair.
        self._is_inner = os.environ.get("PYTEST_CURRENT_TEST", "") != os.environ.get("FORKWATCH_OUTER_TEST", "")

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        if self._is_inner or config.pluginmanager.has_plugin("dsession"):  # xdist's workers speak for themselves
            return
        self._config = config
        if "FORKWATCH_TEST_TIMEOUT" in os.environ:
            from forkwatch_probe._breakout import Breakout

            config.pluginmanager.register(Breakout(float(os.environ["FORKWATCH_TEST_TIMEOUT"])), "forkwatch_breakout")
        given = getattr(getattr(config, "invocation_params", None), "args", ())
        emit(
            "session",
            python=sys.executable,
            root=str(getattr(config, "rootpath", None) or config.rootdir),
            options=[str(word) for word in given if word not in config.args],
            worker=getattr(config, "workerinput", {}).get("workerid", ""),
        )

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self._config:
            self._outcome = "passed"
            emit("test", id=nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._outcome and report.failed:
            self._outcome = "failed"

    def pytest_runtest_logfinish(self) -> None:
        if self._outcome:
            emit("tested", outcome=self._outcome)
            self._outcome = ""

    def _interrupt(self) -> None:
        if self._outcome:
            self._outcome = "interrupted"
            self.pytest_runtest_logfinish()

    def pytest_enter_pdb(self) -> None:
        self._interrupt()  # someone at a debugger's prompt has no deadline

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupt()

    def pytest_unconfigure(self) -> None:
        self._interrupt()


def add_plugin(config: ModuleType) -> None:
    """Has pytest register the plugin in each session. Nothing is installed, and its header shows no plugin."""
    manager = getattr(config, "PytestPluginManager", None)
    if manager is None:
        return
    original = manager.__init__

    def __init__(self: Any, *arguments: object, **options: object) -> None:
        original(self, *arguments, **options)
        self.register(_Plugin(), "forkwatch_probe")

    manager.__init__ = __init__

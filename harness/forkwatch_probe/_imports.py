"""Has a trial import the packages on its cell's label from the cell's environment, and says where each came from.

A checkout in the working folder, or on PYTHONPATH, would otherwise come first. This wraps the finder itself, and not
`sys.meta_path`, since pytest's hook goes before that and calls the finder directly.
"""

from __future__ import annotations

import atexit
import os
import sys

from forkwatch_probe._events import emit
from forkwatch_probe._forks import is_plumbing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType


def _names(variable: str) -> frozenset[str]:
    return frozenset(os.environ.get(variable, "").split())


def _is_users(file: str) -> bool:
    is_installed = file.startswith((sys.prefix + "/bin/", sys.prefix + "/lib")) or "-packages/" in file
    return not (is_installed or is_plumbing(file))


def _is_for_the_user(frame: FrameType | None) -> bool:
    """Returns whether the user's code led to an import, as opposed to some tool that the job happens to run."""
    while frame is not None and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


def _is_a_test(part: str) -> bool:
    return part in ("tests", "conftest") or part.startswith("test_") or part.endswith("_test")


class _Finder:
    def __init__(self) -> None:
        self._finder = sys.modules["_frozen_importlib_external"].PathFinder
        self._find = self._finder.find_spec
        self._followed, self._site = _names("FORKWATCH_MODULES"), os.environ.get("FORKWATCH_SITE", "")
        is_the_cells_python = self._site.startswith(sys.prefix + "/lib")
        self._pinned = _names("FORKWATCH_PINNED") if is_the_cells_python else frozenset()
        self._notes_sources = "FORKWATCH_AUDIT" in os.environ
        self._passed_over: dict[str, str] = {}  # the folder of each package in a checkout
        self._reported: set[tuple[str, str]] = set()

    def install(self) -> None:
        self._finder.find_spec = self.find_spec
        atexit.register(self._report_loaded)

    def find_spec(self, fullname: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._checkouts_test(fullname) or self._find(fullname, path, target)
        if spec and fullname in self._pinned and _is_outside(spec.origin, self._site):
            self._passed_over.update((fullname, folder) for folder in spec.submodule_search_locations or ())
            spec = self._find(fullname, [os.path.join(self._site, *fullname.split(".")[:-1])], target) or spec
        if spec and spec.origin:
            if fullname in self._followed:
                self._report(fullname, spec.origin, _is_for_the_user(sys._getframe()))
            if self._notes_sources and spec.origin.endswith(".py") and _is_users(spec.origin):
                emit("source", file=os.path.abspath(spec.origin))
        return spec

    def _checkouts_test(self, name: str) -> ModuleSpec | None:
        """Returns a test that lies inside a checkout's package. pytest found it there, and every arm must run it."""
        for package, folder in self._passed_over.items() if "_pytest" in sys.modules else ():
            parts = name[len(package) + 1 :].split(".")
            if name.startswith(package + ".") and _is_a_test(parts[-1]):
                spec: ModuleSpec | None = self._find(name, [os.path.join(folder, *parts[:-1])])
                return spec
        return None

    def _report(self, module: str, file: str, for_user: bool) -> None:
        if (module, file) not in self._reported:
            self._reported.add((module, file))
            emit("import", module=module, file=os.path.abspath(file), python=sys.executable, for_user=for_user)

    def _report_loaded(self) -> None:
        """Reports what was loaded in another way, as by an editable install's own finder."""
        for name in self._followed.intersection(sys.modules):
            try:
                file = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]  # a lazy module stays lazy
            except (AttributeError, KeyError):
                continue
            if isinstance(file, str):
                self._report(name, file, _is_users(file))


def _is_outside(file: str | None, site: str) -> bool:
    """Returns whether a file is neither the standard library's nor the environment's, which may vendor a copy."""
    return bool(file and not file.startswith(site) and not is_plumbing(file))


def follow_imports() -> None:
    _Finder().install()

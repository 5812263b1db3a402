"""Prepares each Python process of a trial, without importing anything that the scenario would not."""

from __future__ import annotations

import os
import sys

from forkwatch_probe._events import emit
from forkwatch_probe._exits import record_exits
from forkwatch_probe._forks import record_forks
from forkwatch_probe._groups import record_groups
from forkwatch_probe._pythonpath import carry_to_children
from forkwatch_probe._tasks import list_tasks_on_signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType

_LAUNCHES = frozenset(("subprocess.Popen", "os.exec", "os.posix_spawn", "os.spawn", "os.system"))
_LAUNCHERS = {"multiprocessing.popen_spawn_posix": "spawn", "multiprocessing.popen_forkserver": "forkserver"}


class _ImportHook:
    """Calls a function once a module has been imported, and notes which start methods get loaded for use."""

    def __init__(self, after: dict[str, Callable[[ModuleType], None]]) -> None:
        self._after = after
        self._finding: set[str] = set()  # other hooks ask every finder in turn too, this one included

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name in _LAUNCHERS and _is_starting_a_process():
            emit("method", method=_LAUNCHERS[name])
        if name not in self._after or name in self._finding:
            return None
        callback = self._after[name]
        self._finding.add(name)
        try:
            specs = (finder.find_spec(name, path) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next((spec for spec in specs if spec is not None), None)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.loader is not None and not isinstance(spec.loader, type):
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    callback(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _is_starting_a_process() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_Popen":
        frame = frame.f_back
    return frame is not None


def _set_default_start_method(context: ModuleType) -> None:
    # set_start_method() would make the script's own call to it fail, so only the default is changed.
    context._default_context._default_context = context._concrete_contexts[os.environ["FORKWATCH_START_METHOD"]]


def _dump_stacks_on_signal(*, on_a_crash_too: bool) -> None:
    """Sets up faulthandler, which gives the frame of a crash, and gives stacks where ptrace is refused."""
    import faulthandler

    number, _, path = os.environ["FORKWATCH_STACKS"].partition(":")
    try:
        file = os.open(path, os.O_WRONLY | os.O_APPEND)
        faulthandler.register(int(number), file, all_threads=True)
        if on_a_crash_too and not faulthandler.is_enabled():
            faulthandler.enable(file, all_threads=False)
    except OSError:
        pass  # this process runs as another user


def _note_launch(event: str, _: object) -> None:
    if event in _LAUNCHES:
        emit("launch")


def _record_tests(config: ModuleType) -> None:
    try:
        from forkwatch_probe._pytest import add_plugin
    except ImportError:
        return  # the cache has been cleared since this process started
    add_plugin(config)


def _record_forks(*, is_watched: bool) -> None:
    if not is_watched and "FORKWATCH_AUDIT" not in os.environ:
        record_forks()
        return
    from forkwatch_probe._audit import handlers, native_threads

    if is_watched:
        # There is no warm-up, so every fork is audited. Reading threads releases the GIL, so it waits for the fork.
        record_forks(early=[handlers], late=[native_threads], detailed=float("inf"))
    else:
        record_forks(early=[handlers, native_threads])


def install() -> None:
    if any(isinstance(finder, _ImportHook) for finder in sys.meta_path):
        return  # one forkwatch runs inside another, and the probe is on the path twice
    is_watched = "FORKWATCH_WATCHED" in os.environ
    emit("hooked", python=sys.executable, version=sys.version.split()[0] + sys.abiflags.replace("m", ""))
    carry_to_children()
    after: dict[str, Callable[[ModuleType], None]] = {
        "torch.distributed.distributed_c10d": record_groups,
        "_pytest.config": _record_tests,
    }
    if "FORKWATCH_MODULES" in os.environ or "FORKWATCH_AUDIT" in os.environ:
        from forkwatch_probe._imports import follow_imports

        after.update(follow_imports())
    if "FORKWATCH_AUDIT" in os.environ and hasattr(sys, "addaudithook"):
        from forkwatch_probe._writes import record_writes

        record_writes()
    if is_watched:
        from forkwatch_probe._errors import record_errors

        after.update(record_errors())
    record_exits()
    if "FORKWATCH_READER" in os.environ:
        from forkwatch_probe._yama import admit_reader

        admit_reader(int(os.environ["FORKWATCH_READER"]))
    if os.environ.get("FORKWATCH_START_METHOD"):
        after["multiprocessing.context"] = _set_default_start_method
        if "FORKWATCH_AUDIT" in os.environ and hasattr(sys, "addaudithook"):
            sys.addaudithook(_note_launch)  # a program that this one starts may not load these hooks
    if "FORKWATCH_STACKS" in os.environ:
        _dump_stacks_on_signal(on_a_crash_too=not is_watched)
        after["asyncio"] = list_tasks_on_signal
    if "FORKWATCH_REMEDY" in os.environ:
        from forkwatch_probe._remedies import apply

        after.update(apply(os.environ["FORKWATCH_REMEDY"]))
    if "FORKWATCH_SHAKE" in os.environ:
        from forkwatch_probe._shake import Shaker

        after["threading"] = Shaker(int(os.environ["FORKWATCH_SHAKE"])).shake_thread_starts
    _record_forks(is_watched=is_watched)
    for name in [name for name in after if name in sys.modules]:  # a .pth file got there first
        after.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _ImportHook(after))
    if os.environ.get("FORKWATCH_PROFILE") == "total":
        from forkwatch_probe._sampler import Sampler

        Sampler()

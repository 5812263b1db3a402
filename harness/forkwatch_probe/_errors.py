"""Records the errors that end a process or a thread, for `watch`, which leaves the job's output unread."""

from __future__ import annotations

import atexit
import os
import sys

from forkwatch_probe._events import emit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_LONGEST = 8000
_PROCESS_LIBRARIES = ("multiprocess", "billiard", "concurrent.futures", "loky", "joblib.externals.loky")


def _record(error: BaseException | None) -> None:
    if error is None or isinstance(error, (KeyboardInterrupt, SystemExit)):
        return
    try:
        import traceback

        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        emit("error", text=text[-_LONGEST:], worker=os.environ.get("PYTEST_XDIST_WORKER", ""))
    except Exception:
        pass  # the job is in trouble already, and its own report of that must not change


def _stand_in(module: ModuleType, name: str, function: Callable[..., None]) -> None:
    original = getattr(module, name)
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module.__name__, original.__doc__
    vars(function)["__wrapped__"] = original
    setattr(module, name, function)


def _of_children(traceback: ModuleType) -> None:
    """Wraps what multiprocessing reports a child's error with. The job's own calls are about errors it has handled."""
    original = traceback.print_exc

    def print_exc(*arguments: object, **options: object) -> None:
        if str(sys._getframe(1).f_globals.get("__name__")).startswith(_PROCESS_LIBRARIES):
            _record(sys.exc_info()[1])
        original(*arguments, **options)

    _stand_in(traceback, "print_exc", print_exc)


def _of_threads(threading: ModuleType) -> None:
    original = getattr(threading, "excepthook", None)
    if original is None:
        return  # Python 3.7

    def excepthook(arguments: Any) -> None:
        _record(arguments.exc_value)
        original(arguments)

    _stand_in(threading, "excepthook", excepthook)
    # Libraries compare the two, to see whether the job has a hook of its own.
    vars(threading)["__excepthook__"] = excepthook


def record_errors() -> dict[str, Callable[[ModuleType], None]]:
    """Records an uncaught error at exit, and returns what to call once each of two modules has been imported."""
    # pytest sets sys.last_value for a test that failed, too.
    atexit.register(lambda: None if "_pytest" in sys.modules else _record(getattr(sys, "last_value", None)))
    return {"traceback": _of_children, "threading": _of_threads}

"""Says which files a warm-up changes outside its own temp folder. Trials that overlap could collide on those."""

from __future__ import annotations

import os
import sys

from forkwatch_probe._events import emit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The audit events that change a path, and which of their arguments that is.
_CHANGES = {
    "os.rename": 1,
    "os.remove": 0,
    "os.rmdir": 0,
    "os.mkdir": 0,
    "os.link": 1,
    "os.symlink": 1,
    "socket.bind": 1,
}
_NO_WAIT = 4  # LOCK_NB
_MOST = 500


def record_writes() -> None:
    private = (os.path.dirname(os.environ["FORKWATCH_EVENTS"]) + "/", "/dev/", "/proc/")
    seen: set[tuple[str, str]] = set()

    def note(how: str, path: Any) -> None:
        path = os.path.abspath(os.fsdecode(path))
        if not path.startswith(private) and "__pycache__" not in path and (how, path) not in seen and len(seen) < _MOST:
            seen.add((how, path))
            emit("write", how=how, path=path)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
                note("appended" if arguments[2] & os.O_APPEND else "changed", arguments[0])
            elif event in _CHANGES:
                note("changed", arguments[_CHANGES[event]])
            elif event in ("fcntl.flock", "fcntl.lockf") and arguments[1] & _NO_WAIT:
                note("locked", os.readlink(f"/proc/self/fd/{arguments[0]}"))
            elif event == "sqlite3.connect" and arguments[0] not in ("", ":memory:"):
                note("locked", arguments[0])
        except Exception:
            pass  # it was a descriptor or an address, and no path

    sys.addaudithook(hook)

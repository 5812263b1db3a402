"""The account of any live process tree that the user owns."""

import contextlib
import os

from forkwatch.evidence import procfs
from forkwatch.evidence.accounts import account_for_hang
from forkwatch.evidence.capture import Camera, capture
from forkwatch.evidence.channels import open_socket_directory
from forkwatch.evidence.tree import is_busy
from forkwatch.model.errors import BadInput
from forkwatch.model.evidence import Account, Snapshot


def explain(pid: int, *, native: bool, show_locals: bool, show_environment: bool) -> tuple[Account, str | None]:
    """Also returns the signs of progress, if there are any."""
    try:
        owner = os.stat(f"/proc/{pid}").st_uid
    except OSError:
        raise BadInput(f"there is no process {pid}. It may have ended; `ps -u $USER` lists yours.") from None
    if os.geteuid() not in (0, owner):
        raise BadInput(f"the process {pid} belongs to another user. Run this as that user, or with sudo.")
    pid = int(procfs.read(f"/proc/{pid}/status").partition("Tgid:")[2].partition("\n")[0] or pid)  # given a thread
    snapshot, sockets = Snapshot(), open_socket_directory()
    with sockets or contextlib.nullcontext():
        camera = Camera(15, 1.0, False, native, show_locals, show_environment, sockets=sockets)
        capture(pid, camera, snapshot)
    if not snapshot.processes:
        raise BadInput(f"the process {pid} ended while it was being read, so it was not stuck.")
    if not any(process.python for process in snapshot.processes):
        snapshot.missing.append("no process here is Python, so there are no stacks; `gdb -p PID` shows native ones")
    account = account_for_hang(snapshot)
    return account, None if account.diagnosis else _signs_of_progress(snapshot)


def _signs_of_progress(snapshot: Snapshot) -> str | None:
    cores = sum(thread.cpu for process in snapshot.processes for thread in process.threads if is_busy(thread))
    signs = {
        f"used {cores:.1f} cores (as a spinning hang would too)": cores > 0,
        f"wrote {snapshot.written:,} bytes": snapshot.written > 0,
        f"started {snapshot.started} processes": snapshot.started > 0,
    }
    seen = [text for text, shown in signs.items() if shown]
    return f"in {snapshot.window:g} s it {' and '.join(seen)}" if seen else None

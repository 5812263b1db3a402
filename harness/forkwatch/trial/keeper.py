"""The small process that starts trials and outlives them.

The harness has threads and a large heap, so it never forks a trial itself. It sends this server two descriptors
and gets a *keeper*: a process that starts the scenario, reports its end, and kills whatever is left. The keeper
also does so when its socket closes, which is why nothing survives even a SIGKILL of the harness.
"""

import contextlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import time
from typing import Any, NoReturn

import psutil

from forkwatch.evidence.channels import open_socket_directory
from forkwatch.trial import kernel

# multiprocessing's helpers end by themselves once the main process has gone; they are no leftovers.
_GRACE = 0.15
_DEFAULT_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


def serve(requests: socket.socket) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        _, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
        if not descriptors:
            return
        if os.fork() == 0:
            try:
                requests.close()
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                _keep(socket.socket(fileno=descriptors[0]), descriptors[1])
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _tell(harness: socket.socket, **message: object) -> None:
    with contextlib.suppress(OSError):
        harness.sendall(json.dumps(message).encode() + b"\n")


def _keep(harness: socket.socket, output: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    order = json.loads(harness.makefile("rb").readline())
    try:
        if order["namespaces"]:
            kernel.enter_namespaces(network=order["private_network"])
        kernel.adopt_orphans()
        if (supervisor := os.fork()) == 0:
            _become_supervisor(harness, output, order)
        os.close(output)
        _tell(harness, root=supervisor)
        if os.waitpid(supervisor, 0)[1]:
            _tell(harness, fault="the process that supervised the trial was killed")
            _kill_descendants()
    except Exception as error:
        _tell(harness, fault=str(error))
    finally:
        _tell(harness, ended=True)
        with contextlib.suppress(OSError):
            harness.recv(1)  # the harness reads the scratch folder, then hangs up
        shutil.rmtree(order["scratch"], ignore_errors=True)


def _become_supervisor(harness: socket.socket, output: int, order: dict[str, Any]) -> NoReturn:
    """The scenario's parent: PID 1 of its namespaces, or without them a subreaper."""
    try:
        os.setsid()  # the scenario joins this group, and not being its leader, may call setsid itself
        if order["namespaces"]:
            kernel.die_with_parent()
            kernel.mount_private_folders()
            if order["private_network"]:
                kernel.bring_up_loopback()
        else:
            kernel.adopt_orphans()
        _supervise(harness, output, order)
    except Exception as error:
        _tell(harness, fault=str(error))
    finally:
        os._exit(0)


def _supervise(harness: socket.socket, output: int, order: dict[str, Any]) -> None:
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    # A handler that does nothing: a scenario that signals its parent must not end it.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    os.chdir(order["folder"])
    started = time.monotonic()
    scenario = _spawn(order["command"], order["variables"], output)
    try:
        kernel.offer_to_oom_killer(scenario)
        _tell(harness, started=started)
        _lend_socket_directory(harness)
        while harness.fileno() not in select.select([harness.fileno(), woken], [], [])[0]:
            os.read(woken, 4096)
            ended, _ = _reap()
            if scenario in ended:
                _tell(harness, exit=os.waitstatus_to_exitcode(ended[scenario]), seconds=time.monotonic() - started)
                _tell(harness, leftovers=_leftovers())
                break
    finally:
        _kill_descendants()
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        _tell(harness, cpu=usage.ru_utime + usage.ru_stime)


def _lend_socket_directory(harness: socket.socket) -> None:
    """From outside the network namespace, the harness could not ask which of its sockets are connected."""
    if directory := open_socket_directory():
        with directory, contextlib.suppress(OSError):
            socket.send_fds(harness, [b"{}\n"], [directory.fileno()])


def _spawn(command: list[str], variables: dict[str, str], output: int) -> int:
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, output, 1),
        (os.POSIX_SPAWN_DUP2, output, 2),
    ]
    try:
        return os.posix_spawn(
            command[0], command, variables, file_actions=streams, setsigmask=[], setsigdef=_DEFAULT_SIGNALS
        )
    finally:
        os.close(output)


def _reap() -> tuple[dict[int, int], bool]:
    """The wait status of each child that has ended, and whether any is still alive."""
    ended: dict[int, int] = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def _leftovers() -> list[str]:
    patience = time.monotonic() + _GRACE
    while _reap()[1]:
        if time.monotonic() > patience:
            names = []
            for process in psutil.Process().children(recursive=True)[:50]:
                with contextlib.suppress(psutil.Error):
                    names.append(process.name())
            return names
        time.sleep(0.002)
    return []


def _kill_descendants() -> None:
    # Orphans come to us, so "no child is alive" means that no descendant is.
    while _reap()[1]:
        if os.getpid() == 1:
            with contextlib.suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)  # from PID 1 this reaches the trial's namespace and nothing else
        else:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        time.sleep(0.001)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))

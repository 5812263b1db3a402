"""Leaves out the thread with which an xdist worker listens to its controller. It has no part in any test."""

import msgspec

from forkwatch.model.evidence import Fork, Frame, Snapshot
from forkwatch.snapshot.roles import users_frames


def _is_listening(frame: Frame) -> bool:
    return frame.file.startswith("execnet/")


def _without_listener(fork: Fork) -> Fork:
    others = [frame for frame in fork.others if not _is_listening(frame)]
    return msgspec.structs.replace(fork, others=others, threads=fork.threads - len(fork.others) + len(others))


def leave_out_listener(snapshot: Snapshot) -> None:
    for process in snapshot.processes:
        if snapshot.test and process.inner_pid == snapshot.step_pid:
            process.threads = [
                thread
                for thread in process.threads
                if thread.tid == process.pid
                or users_frames(thread.frames)
                or not any(map(_is_listening, thread.frames))
            ]
            snapshot.forks = [*map(_without_listener, snapshot.forks)]
            snapshot.audit = [*map(_without_listener, snapshot.audit)]

# /// script
# requires-python = "<3.11"
# dependencies = ["hivemind==1.1.9", "torch==1.12.1", "packaging", "setuptools"]
#
# [tool.forkwatch]
# metrics = ["hang_rate", "failure_rate"]
# margin = 0.3
# max-trials = 40
# timeout = 180
# private-home = true
# env = { HIVEMIND_MEMORY_SHARING_STRATEGY = "file_descriptor" }
#
# [tool.forkwatch.params]
# remedy = ["none", "future_first"]
# timing = ["race", "held"]
# rounds = ["30", "1", "10", "100"]
# ///
"""Forks handlers while another thread makes the process's first MPFuture. A trial is many rounds of this race."""

from __future__ import annotations

import logging
import multiprocessing
import os
import sys
import threading

from hivemind.utils.mpfuture import MPFuture

from forkwatch_probe import param, step

FORK = multiprocessing.get_context("fork")


def handle() -> None:
    MPFuture().set_result("up")


def hold_initialisation(inside: threading.Event, forked: threading.Event) -> None:
    """The reporter's theory: the fork lands while the backend is half set up. Its log line is the place to wait."""
    server, logger = os.getpid(), logging.getLogger(MPFuture.__module__)

    def wait_there(record: logging.LogRecord) -> bool:
        if os.getpid() == server and "Initializing" in record.getMessage():
            inside.set()
            forked.wait()
        return False

    logger.setLevel(logging.DEBUG)
    logger.addFilter(wait_there)


def serve() -> None:
    inside, forked = threading.Event(), threading.Event()
    if param("remedy", "none") == "future_first":
        handle()
    held = param("timing", "race") == "held" and param("remedy", "none") == "none"
    if held:
        hold_initialisation(inside, forked)
    background, handlers = threading.Thread(target=handle), [FORK.Process(target=handle) for _ in range(4)]
    background.start()
    if held:
        inside.wait()
    for handler in handlers:
        handler.start()
    forked.set()
    background.join()
    for handler in handlers:
        handler.join()
    sys.exit(any(handler.exitcode for handler in handlers))


if __name__ == "__main__":
    for _ in range(int(param("rounds", "30"))):
        # Only a process's first MPFuture matters, so each round gets a fresh one.
        server = FORK.Process(target=serve)
        with step("round", deadline=5):
            server.start()
            server.join()
        if server.exitcode:
            sys.exit(server.exitcode)

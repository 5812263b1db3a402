"""Correct uses of forks, pools and threads, chosen by parameter."""

import multiprocessing as mp
import os
import queue
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from forkwatch_probe import param


def forks():
    for child in [os.fork() or os._exit(0) for _ in range(4)]:
        assert os.waitpid(child, 0)[1] == 0


def pool():
    with mp.Pool(2) as workers:
        assert workers.map(abs, [-1, -2]) == [1, 2]


def executor():
    with ProcessPoolExecutor(2) as workers:
        assert list(workers.map(abs, [-1, -2])) == [1, 2]


def threads():
    results, barrier = queue.Queue(), threading.Barrier(4)
    with ThreadPoolExecutor(4) as workers:
        for _ in range(4):
            workers.submit(lambda: results.put(barrier.wait()))
    assert sorted(results.queue) == [0, 1, 2, 3]


if __name__ == "__main__":
    globals()[param("kind", "forks")]()

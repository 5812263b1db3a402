"""The pool is healthy, and its task is only slow."""

import multiprocessing as mp
import time


def crunch():
    time.sleep(600)


if __name__ == "__main__":
    with mp.Pool(3) as pool:
        pool.apply(crunch)

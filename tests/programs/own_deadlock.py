"""The child locks itself out, and no thread existed at the fork: the fork is not to blame."""

import multiprocessing as mp
import threading


def twice():
    guard = threading.Lock()
    with guard, guard:
        pass


child = mp.get_context("fork").Process(target=twice)
child.start()
child.join()

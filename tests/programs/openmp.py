"""The system's own OpenMP runtime, as torch would use it."""

import ctypes
import multiprocessing as mp

libc, runtime = ctypes.CDLL(None), ctypes.CDLL("libgomp.so.1")


def in_parallel():
    runtime.GOMP_parallel(libc.getpid, None, 2, 0)


in_parallel()
child = mp.get_context("fork").Process(target=in_parallel)
child.start()
child.join()

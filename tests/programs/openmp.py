"""The system's own OpenMP runtime, as torch would use it."""

import ctypes
import multiprocessing as mp

libc, runtime = ctypes.CDLL(None), ctypes.CDLL("libgomp.so.1")


def in_parallel():
    runtime.GOMP_parallel(libc.getpid, None, 2, 0)


def beside_a_resting_thread():
    """torch.set_num_threads() starts such a thread, which belongs to another pool."""
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    in_parallel()


in_parallel()
child = mp.get_context("fork").Process(target=beside_a_resting_thread)
child.start()
child.join()

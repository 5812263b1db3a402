import multiprocessing as mp

mp.get_context("spawn").Pool(1).apply(int)

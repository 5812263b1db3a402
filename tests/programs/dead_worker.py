import multiprocessing as mp
import os

if __name__ == "__main__":
    with mp.Pool(2) as pool:
        pool.apply(os._exit, (9,))

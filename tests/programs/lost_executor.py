import multiprocessing as mp
import time
from concurrent.futures import ThreadPoolExecutor

threads = ThreadPoolExecutor(1)
threads.submit(int).result()
time.sleep(0.05)


def ask():
    threads.submit(int).result()


child = mp.get_context("fork").Process(target=ask)
child.start()
child.join()

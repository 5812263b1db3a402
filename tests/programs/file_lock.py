import fcntl
import multiprocessing as mp
import os
import sys
import tempfile
import time


def acquire(path, poll):
    while True:
        file = os.open(path, os.O_CREAT | os.O_RDWR)
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB * poll)
        except BlockingIOError:
            os.close(file)
            time.sleep(0.05)


if __name__ == "__main__":
    path = os.path.join(tempfile.gettempdir(), "model.lock")
    acquire(path, False)
    child = mp.Process(target=acquire, args=(path, "poll" in sys.argv))
    child.start()
    child.join()

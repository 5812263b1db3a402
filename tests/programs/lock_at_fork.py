import multiprocessing as mp
import threading

guard, taken, forked = threading.Lock(), threading.Event(), threading.Event()


def hold():
    with guard:
        taken.set()
        forked.wait()


def need():
    progress = mp.Queue()
    progress.put("started")  # which starts a thread in the child
    with guard:
        pass


if __name__ == "__main__":
    threading.Thread(target=hold).start()
    taken.wait()
    child = mp.Process(target=need)
    child.start()
    forked.set()
    child.join()

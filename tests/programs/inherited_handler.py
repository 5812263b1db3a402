import multiprocessing as mp
import queue
import signal
import threading
import time

requests, replies = queue.Queue(), queue.Queue()


def serve():
    while True:
        replies.put(requests.get())


def say_goodbye(number, frame):
    requests.put("bye")
    replies.get()


def rest(ready):
    ready.set()
    while True:
        time.sleep(0.01)


threading.Thread(target=serve, daemon=True).start()
signal.signal(signal.SIGTERM, say_goodbye)
context = mp.get_context("fork")
ready = context.Event()
child = context.Process(target=rest, args=(ready,))
child.start()
ready.wait()
child.terminate()
child.join()

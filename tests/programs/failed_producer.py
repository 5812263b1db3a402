import multiprocessing as mp


def produce(queue):
    raise ValueError("bad shard")


def consume(queue):
    queue.get()


if __name__ == "__main__":
    batches = mp.Queue()
    mp.Process(target=produce, args=(batches,)).start()
    consume(batches)

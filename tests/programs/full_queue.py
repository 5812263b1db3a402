import multiprocessing as mp


def produce(results):
    results.put(bytes(1 << 20))


if __name__ == "__main__":
    results = mp.Queue()
    child = mp.Process(target=produce, args=(results,))
    child.start()
    child.join()

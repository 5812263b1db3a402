import multiprocessing as mp


class Torn(Exception):
    def __init__(self, file, offset):
        super().__init__(f"{file} at {offset}")


def read(offset):
    raise Torn("data", offset)


if __name__ == "__main__":
    mp.Pool(1).map(read, range(3), chunksize=1)

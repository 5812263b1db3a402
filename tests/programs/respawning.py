import multiprocessing as mp


def claim_device():
    raise OSError("device is busy")


if __name__ == "__main__":
    mp.Pool(1, claim_device).apply(int)

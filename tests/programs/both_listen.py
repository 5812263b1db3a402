import multiprocessing as mp


def listen(end):
    end.recv()


if __name__ == "__main__":
    ours, theirs = mp.Pipe()
    mp.get_context("spawn").Process(target=listen, args=(theirs,)).start()
    theirs.close()
    ours.recv()

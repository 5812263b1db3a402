import multiprocessing

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=lambda: 0).start()

"""Two faults of ProcessPoolExecutor itself: `retiring` hangs on Python 3.11, and `cancelling` on 3.9."""

import sys
from concurrent.futures import ProcessPoolExecutor


def retiring():
    with ProcessPoolExecutor(1, max_tasks_per_child=2) as executor:
        for future in [executor.submit(int) for _ in range(10)]:
            future.result()


def cancelling():
    while True:
        with ProcessPoolExecutor(1) as executor:
            executor.submit(int).result()
            executor.submit(int).cancel()


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""Packages with a known slowdown, as two wheels each, and the busy processes that they are measured beside."""

import contextlib
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

BUSY_A_CORE = 4
# Leaving at once keeps the interpreter's exit out of the time, so that the planted share is that of the whole.
SCRIPT = "import os\nimport planted\nos._exit(0)\n"
MARK = "# planted"

_START_UP = """
import argparse, asyncio, dataclasses, decimal, email.message, http.client, json, logging, unittest, xml.dom.minidom
import multiprocessing, re, threading, time

def build_tables(count):
    return [re.compile(rf"(?P<key>\\w+{n})\\s*=\\s*(['x]).*?\\2|#{n}.*") for n in range(count)]

def work_on(share):
    end = time.thread_time() * (1 + share)
    while time.thread_time() < end: sum(range(500))  # planted
"""
_TABLES = "build_tables(1700)\n"
_SLEEP = "import time\ntime.sleep({})  # planted\n"
_CHILD = """
def prepare():
    build_tables(1700)
    {}
child = multiprocessing.get_context("fork").Process(target=prepare)
child.start()
child.join()
"""
_BLAS = """
import numpy
matrix = numpy.ones((1200, 1200))
def warm_up():
    for _ in range({}): numpy.dot(matrix, matrix)  # planted
warm_up()
"""
_THREADS = """
import hashlib, threading
def digest(count):
    hashlib.pbkdf2_hmac("sha256", b"x", b"y", count)
threads = [threading.Thread(target=digest, args=(1_200_000 // {0},)) for _ in range({0})]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""


class Planted(NamedTuple):
    before: str
    after: str
    truth: float | None = None  # the ratio, where it is known exactly
    requires: str = ""


def _more_work(start_up: str, share: float, requires: str = "") -> Planted:
    return Planted(start_up, start_up + f"work_on({share})\n" * bool(share), 1 + share, requires)


CASES = {
    "work": _more_work(_START_UP + _TABLES, 0.03),
    "none": _more_work(_START_UP + _TABLES, 0),
    "sleep": Planted(_SLEEP.format(0.3), _SLEEP.format(0.33)),
    "child": Planted(_START_UP + _CHILD.format(""), _START_UP + _CHILD.format("work_on(0.15)")),
    "blas": Planted(_BLAS.format(6), _BLAS.format(8), requires="numpy"),
    "threads": Planted(_THREADS.format(1), _THREADS.format(2)),
    "torch": _more_work(_START_UP + "import torch\n", 0.03, "torch"),
}


def write_wheels(folder: Path, case: Planted) -> list[Path]:
    wheels = []
    for version, source in (("1.0", case.before), ("1.1", case.after)):
        wheels.append(folder / f"planted-{version}-py3-none-any.whl")
        requires = f"Requires-Dist: {case.requires}\n" * bool(case.requires)
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: planted\nVersion: {version}\n{requires}",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        with zipfile.ZipFile(wheels[-1], "w") as wheel:
            wheel.writestr(zipfile.ZipInfo("planted.py"), source)
            for name, text in files.items():
                wheel.writestr(zipfile.ZipInfo(f"planted-{version}.dist-info/{name}"), text)
    return wheels


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    """Each process has a session of its own, or the kernel's autogroups would give them one share among them."""
    spin = [sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"]
    busy = [subprocess.Popen(spin, start_new_session=True) for _ in range(BUSY_A_CORE * len(os.sched_getaffinity(0)))]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()

"""Machines that refuse what a trial needs."""

import sys

from driver import PROGRAMS

STUCK = (PROGRAMS / "inherited_handler.py", "--trials=1", "--timeout=2", "--jobs=1")


def refusing(what):
    return [sys.executable, PROGRAMS / "refusing.py", what]

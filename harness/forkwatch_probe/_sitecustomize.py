"""Becomes `sitecustomize` in a trial: installs the hooks, then runs the `sitecustomize` that it hides."""

import os
import sys

from forkwatch_probe._hooks import install


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    path, this = sys.path[:], sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in path if entry != here]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.path.insert(path.index(here), here)
        sys.modules.setdefault(__name__, this)


install()
_run_hidden_sitecustomize()

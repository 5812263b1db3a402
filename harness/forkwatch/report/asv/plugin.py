"""asv calls `setup` before each of its commands, from the folder of its configuration file."""

import atexit
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from asv.commands import make_argparser
from asv.config import Config
from asv.console import log
from asv.util import UserError

from forkwatch.findings.summary import summary_of
from forkwatch.model.errors import ForkwatchError
from forkwatch.model.metrics import SUITE_FOLDER
from forkwatch.report.asv.refusals import refusal
from forkwatch.report.asv.series import choose_series
from forkwatch.report.asv.views import view_config, write_view
from forkwatch.store.history import read_history
from forkwatch.store.machine import this_machine


def setup() -> None:
    """Rebuilds this configuration's view, and writes a configuration for every other axis beside it."""
    config = Config.load()
    settings, view = getattr(config, "forkwatch", {}), Path(config.repo).parent.absolute()
    results = Path(settings.get("results", "results")).absolute()
    history = read_history(results, summary_of)
    for problem in history.damaged:
        log.warning(f"left out: {problem}")
    series = choose_series(history.entries, this_machine().name)
    axis = settings.get("axis") or min(series, key=lambda name: name in ("python", "night"), default="")
    if reason := refusal(make_argparser()[0].parse_args(), series.get(axis)):
        # asv's own errors are wrapped to the terminal, which would break the command in this one.
        sys.exit(reason)
    os.environ[SUITE_FOLDER] = tempfile.mkdtemp(prefix="forkwatch-asv-")
    atexit.register(shutil.rmtree, os.environ[SUITE_FOLDER], ignore_errors=True)
    try:
        write_view(series.get(axis), view)
        for other in series:
            (folder := view.parent / other).mkdir(exist_ok=True)
            document = view_config(other, ".", results=os.path.relpath(results, folder))
            document["benchmark_dir"] = os.path.relpath(config.benchmark_dir, folder)
            (folder / "asv.conf.json").write_text(json.dumps(document, indent=1))
    except (ForkwatchError, OSError) as error:
        raise UserError(f"cannot write the view in {view}: {error}") from None

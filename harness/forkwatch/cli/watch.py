"""Runs a command once, as it is. If it misses a deadline, or is sent SIGTERM, says why it is stuck."""

import argparse
import gc
import os
from pathlib import Path

from forkwatch.cli.parsing import option
from forkwatch.model.durations import parse_duration
from forkwatch.model.errors import BadInput

_WITH_A_VALUE = {
    "--timeout": ("S", "the deadline of the whole command, such as 600 or 10m"),
    "--silence": ("S", "the longest that it may print nothing"),
    "--test-timeout": ("S", "the deadline of each of pytest's tests, fixtures included"),
    "--json": ("FILE", "also write the report here, for `explain FILE...`; {host} stands for the host's name"),
    "--markdown": ("FILE", "also append the report here, as to $GITHUB_STEP_SUMMARY"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "forkwatch watch [OPTIONS] -- COMMAND..."
    parser.epilog = "The command's output and exit status pass through. A missed deadline ends it, and gives 124."
    parser.set_defaults(rest=[])
    for name, (value, text) in _WITH_A_VALUE.items():
        parser.add_argument(name, metavar=value, help=text)
    parser.add_argument("--keep-going", action="store_true", help="explain at a deadline, and let the command carry on")


def with_separator(words: list[str]) -> list[str]:
    """Returns the words with -- before the command, where the user left it out."""
    position = 0
    while position < len(words) and words[position].startswith("-") and words[position] != "--":
        takes_next = words[position] in _WITH_A_VALUE and words[position + 1 : position + 2] != ["--"]
        position += 2 if takes_next else 1
    return words if words[position : position + 1] == ["--"] else [*words[:position], "--", *words[position:]]


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.watch.deadlines import Limits
    from forkwatch.watch.job import die_of
    from forkwatch.watch.output import Files
    from forkwatch.watch.request import Request
    from forkwatch.watch.watcher import Watcher

    limits = Limits(*(option(arguments, name, parse_duration) for name in ("timeout", "silence", "test-timeout")))
    files = Files(_file("--json", arguments.json), _file("--markdown", arguments.markdown))
    if not arguments.rest:
        raise BadInput("give the command to watch, as in `forkwatch watch --timeout 10m -- python train.py`.")
    if arguments.keep_going and not any(limits):
        raise BadInput("--keep-going says what to do at a deadline. Add --timeout, --silence or --test-timeout.")
    status = Watcher(Request(arguments.rest, limits, files, arguments.keep_going)).run()
    gc.freeze()  # spares the caller our last collections of garbage, a tenth of all that we add to a job
    if status >= 0:
        return status
    die_of(-status)
    return 128 - status  # as the first process of a container, we cannot be killed by our own signal


def _file(name: str, text: str | None) -> Path | None:
    """Refuses a file that could never be written now, before the job starts, rather than at its one hang."""
    if text is None:
        return None
    if not text:
        raise BadInput(f"{name} was given an empty name. Is a variable not set?")
    path = Path(os.path.expanduser(text.replace("{host}", os.uname().nodename))).absolute()
    if os.path.isdir(path):
        raise BadInput(f"{name}: {text} is a folder. Name a file in it.")
    if not os.path.isdir(path.parent):
        raise BadInput(f"{name}: there is no folder {Path(text).parent}. Make it first.")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise BadInput(f"{name}: {text} cannot be written. Choose a place that you own.")
    return path

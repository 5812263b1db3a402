"""Brings results from a git branch, or adds the results folder to it. Safe when two runs do so at once."""

import argparse

from forkwatch.cli.options import add_results_option
from forkwatch.model.words import plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("direction", choices=("pull", "push"))
    parser.add_argument("--branch", default="forkwatch-results", help="default: forkwatch-results")
    parser.add_argument("--remote", default="origin", help="default: origin")
    add_results_option(parser)


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.model.errors import BadInput
    from forkwatch.store import branch
    from forkwatch.store.reading import run_folders

    where = (arguments.results, arguments.remote, arguments.branch)
    if arguments.direction == "pull":
        try:
            print(f"Copied {plural(branch.pull(*where), 'file')} from {arguments.branch}.")
        except OSError as error:
            raise BadInput(f"cannot write to {arguments.results}: {error.strerror}.") from None
    else:
        pushed = run_folders(arguments.results) and branch.push(*where)
        print(f"Pushed to {arguments.branch}." if pushed else "There is nothing new to push.")
    return 0

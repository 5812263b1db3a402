"""Compares a local folder or wheel with the package's last release. Status 1 means a regression."""

import argparse
from functools import partial
from pathlib import Path

from forkwatch.cli.options import add_block_options, add_run_options, block_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="PATH", help="the checkout or wheel")
    parser.add_argument("scenario", nargs="?", metavar="SCENARIO", help="default: the nightly blocks that follow it")
    parser.add_argument("--against", default="latest", metavar="VERSION", help="the release to compare with")
    add_block_options(parser, without=("compare",))
    add_run_options(parser)


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.cli.display import conduct
    from forkwatch.plan.matrix import find_matrix_file, read_matrix
    from forkwatch.plan.values import existing_path, parse_version
    from forkwatch.runner.gating import gate

    source, against = existing_path(arguments.source, Path(), "package"), parse_version(arguments.against, Path())
    own = arguments.scenario or arguments.rest
    blocks = [block_from(arguments, arguments.scenario)] if own else read_matrix(find_matrix_file(), "nightly")
    return conduct(arguments, partial(gate, blocks, source, against, from_matrix=not own))[1]

"""Measures tonight's newest releases beside the last good lock, and names the release behind any regression."""

import argparse
from functools import partial

from forkwatch.cli.options import add_matrix_options, add_run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_options(parser, "nightly")
    parser.add_argument("--as-of", metavar="DATE", help="replay the night that ended that day (UTC)")
    parser.add_argument("--pre", action="store_true", help="admit pre-releases; they keep baselines of their own")
    add_run_options(parser)


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.cli.display import conduct
    from forkwatch.cli.parsing import option
    from forkwatch.nightly.night import measure_night
    from forkwatch.plan.matrix import find_matrix_file, read_matrix
    from forkwatch.plan.values import parse_day

    blocks = read_matrix(find_matrix_file(arguments.file), arguments.name, tuple(arguments.block))
    return conduct(arguments, partial(measure_night, blocks, option(arguments, "as-of", parse_day), arguments.pre))[1]

"""Compares a local folder or wheel with the package's last release. Status 1 means a regression."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from forkwatch.cli.display import conduct
from forkwatch.cli.options import add_block_options, add_run_options, block_from, block_options
from forkwatch.environments.cache import Cache
from forkwatch.environments.dating import today
from forkwatch.environments.local import local_wheel
from forkwatch.model.errors import BadInput
from forkwatch.model.planning import Block
from forkwatch.model.sources import LATEST
from forkwatch.model.summary import Summary
from forkwatch.plan.blocks import with_options
from forkwatch.plan.matrix import find_matrix_file, read_matrix
from forkwatch.plan.values import existing_path, parse_version
from forkwatch.runner.measuring import measure_blocks
from forkwatch.runner.session import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="PATH", help="the checkout or wheel")
    parser.add_argument("scenario", nargs="?", metavar="SCENARIO", help="default: the nightly blocks that follow it")
    parser.add_argument("--against", default="latest", metavar="VERSION", help="the release to compare with")
    add_block_options(parser, without=("compare", "every"))
    add_run_options(parser)


def main(arguments: argparse.Namespace) -> int:
    source, against = existing_path(arguments.source, Path(), "package"), parse_version(arguments.against, Path())
    own = arguments.scenario or arguments.rest
    blocks = [block_from(arguments, arguments.scenario)] if own else read_matrix(find_matrix_file(), "nightly")
    return conduct(arguments, partial(_gate, blocks, source, against, None if own else block_options(arguments)))[1]


def _gate(
    blocks: Sequence[Block], source: str, against: str, given: dict[str, Any] | None, options: Options
) -> Summary:
    """`given` holds the options to lay over the blocks, if those come from the matrix file."""
    cache = Cache()
    try:
        wheel = local_wheel(cache, Path(source), sys.executable)
        if given is not None:
            # Old releases and their locks are history; the blocks that follow the package are the ones to ask.
            following = [block for block in blocks if LATEST in block.vary.get(wheel.name, ())]
            blocks = [with_options(msgspec.structs.replace(block, trials=None), given) for block in following]
        if not blocks:
            raise BadInput(f"no block of the matrix varies {wheel.name} up to latest. Name a scenario to run instead.")
        gated = [
            # One day for both arms, so that they differ in this package alone.
            msgspec.structs.replace(
                b,
                vary={**b.vary, wheel.name: (against, source)},
                as_of=b.as_of or today(),
                compare=(wheel.name,),
            )
            for b in blocks
        ]
        return measure_blocks("gate", gated, options)
    finally:
        cache.release()

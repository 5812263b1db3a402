"""The options that several commands share. Importing this is cheap, so that --help is quick."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forkwatch.model.planning import Block

# Each is a key of a matrix block too: (name, what it takes, whether it repeats, help).
_BLOCK_OPTIONS = (
    ("python", "3.9,3.12", True, "interpreters; with no packages asked for, a path uses that environment untouched"),
    ("with", "REQUIREMENT", True, "install this in every cell; also a local folder or wheel"),
    ("vary", "NAME=V1,V2", True, "a package axis; `latest` and a path are versions; or a range, as 'ray>=2.4,<2.7'"),
    ("env", "NAME=VALUE", True, "a variable for every cell; it is stored"),
    ("vary-env", "NAME=A,B", True, "a variable as an axis; it is stored"),
    ("param", "NAME=A,B", True, "a parameter of the scenario, as an axis"),
    ("start-method", "fork,spawn", True, "the default start method in the trial; a script's own choice wins"),
    ("as-of", "DATE", False, "resolve packages as of the end of that day (UTC)"),
    ("lock", "FILE", False, "replay a stored lock, requirements.txt, uv.lock or pylock.toml"),
    ("pre", None, False, "admit pre-releases"),
    ("trials", "N", False, "exactly N counted trials a cell (default: as many as the verdict needs)"),
    ("max-trials", "N", False, "give up on a comparison of rates after N pairs (default 100)"),
    ("timeout", "SECONDS", False, "the deadline of a whole trial (default 60)"),
    ("network", "host", False, "let the script reach the network; trials then run one at a time"),
    ("overlap", None, False, "let trials overlap even where namespaces are refused"),
    ("shake", None, False, "seeded pauses and CPU pinning around forks and thread starts, to widen races"),
    ("metric", "METRIC", True, "judge only these: hang_rate, failure_rate, step:NAME, fact:NAME"),
    ("margin", "SHARE", False, "rates this close count as the same (default 0.1)"),
    ("compare", "AXIS", True, "compare along these axes only, or `none`"),
)
_COMMA_LISTS = ("python", "start-method", "compare")


def add_block_options(parser: argparse.ArgumentParser, *, without: tuple[str, ...] = ()) -> None:
    parser.set_defaults(rest=[])
    group = parser.add_argument_group("what to measure")
    for name, takes, repeats, text in _BLOCK_OPTIONS:
        if name in without:
            continue
        if takes is None:
            group.add_argument(f"--{name}", dest=name, action="store_true", default=None, help=text)
        else:
            group.add_argument(
                f"--{name}", dest=name, action="append" if repeats else "store", metavar=takes, help=text
            )


def add_results_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, default=Path("results"), metavar="DIR", help="the store (./results)")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_results_option(parser)
    group = parser.add_argument_group("how to run")
    group.add_argument("--jobs", metavar="N", help="CPU slots (default: the cores); 1 means no overlap at all")
    group.add_argument("--budget", metavar="DURATION", help="end within this time, such as 10m")
    group.add_argument("--memory-limit", metavar="MB", help="stop a trial that uses more (default: half the memory)")
    group.add_argument("--seed", type=int, metavar="N", help="replay the order of trials, and the pauses of --shake")
    group.add_argument("--resume", action="store_true", help="finish the last unfinished run of this same command")
    group.add_argument("--allow-mps", action="store_true", help="let MPS scenarios run; they can wedge a GPU")
    group.add_argument("--dry-run", action="store_true", help="show the plan, and build and store nothing")
    group.add_argument("--strict", action="store_true", help="skipped cells and undecided comparisons give status 3")
    group.add_argument("--json", action="store_true", help="print one JSON document; progress goes to standard error")


def block_from(arguments: argparse.Namespace, scenario: str | None) -> "Block":
    from forkwatch.plan.blocks import read_block

    table: dict[str, Any] = {"command": arguments.rest}
    if scenario is not None:
        table = {"scenario": scenario, "args": arguments.rest}
    for name, *_ in _BLOCK_OPTIONS:
        if (value := getattr(arguments, name, None)) is not None:
            table[name] = ",".join(value) if name in _COMMA_LISTS else value
    return read_block("run", table, Path(), key_prefix="--")


def add_matrix_options(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("name", nargs="?", default=default, metavar="NAME", help=f"the matrix (default: {default})")
    parser.add_argument("--block", action="append", default=[], metavar="B", help="only this block; repeatable")
    parser.add_argument("--file", metavar="FILE", help="the matrix file (default: ./forkwatch.toml, or the built-in)")


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="skipped cells and undecided comparisons give status 3")
    parser.add_argument("--format", choices=("text", "json", "markdown", "junit", "csv"), default="text")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")


def add_spreading_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("on many machines")
    group.add_argument("--shard", metavar="I/N", help="run this part of the plan; `forkwatch merge` reports the whole")
    group.add_argument(
        "--cluster", metavar="ADDRESS", help="run on this Ray cluster, asking for --jobs and --memory-limit"
    )
    group.add_argument("--gpus", metavar="N", help="with --cluster: GPUs to ask for, beyond a scenario's own needs")

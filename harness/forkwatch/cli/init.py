"""Adds a matrix file, a sample scenario, a noxfile, an asv configuration and a nightly workflow. Overwrites nothing."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: this folder")


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.runner.adopting import REQUIREMENTS, git_source, initialise

    written = initialise(arguments.folder)
    for name, is_new in written.items():
        print(f"wrote  {name}" if is_new else f"kept   {name}, which exists")
    if not all(written.values()):
        print("\nTo see what the kept files would hold, run `forkwatch init` on an empty folder.")
    print("\nNext: `forkwatch nightly`, then `forkwatch report`. On GitHub, set Pages' source to GitHub Actions.")
    if written[REQUIREMENTS] and not git_source():
        print(f"CI must be told where forkwatch comes from: edit {REQUIREMENTS}.")
    return 0

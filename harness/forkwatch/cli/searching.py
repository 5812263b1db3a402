"""What `bisect` and `narrow` share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from forkwatch.cli.options import add_block_options, add_run_options
from forkwatch.model.words import plural
from forkwatch.model.wrapping import fit

if TYPE_CHECKING:
    from forkwatch.model.summary import Summary
    from forkwatch.runner.session import Options


def add_search_options(parser: argparse.ArgumentParser, *, without: tuple[str, ...] = ()) -> None:
    parser.add_argument("--signature", metavar="ID", help="follow this hang or failure (default: the first one met)")
    add_block_options(parser, without=("compare", "expect", *without))
    add_run_options(parser)


def conduct_search(arguments: argparse.Namespace, work: "Callable[[Options], Summary]") -> int:
    from forkwatch.cli.display import conduct
    from forkwatch.cli.output import print_document
    from forkwatch.report import phrases
    from forkwatch.report.upstream import upstream_report

    summary, status = conduct(arguments, work)
    if summary.searched and not arguments.json:
        found = plural(len(summary.findings), "change") if summary.findings else "No change"
        outcome = "No answer" if summary.problems and not summary.findings else f"{found} found"
        print_document(
            f"{outcome}, in {summary.searched.trials} trials and {phrases.seconds(summary.searched.seconds)}.\n"
        )
        for finding in summary.findings:
            if finding.kind != "improvement" or len(summary.findings) == 1:
                print_document(f"\nA report for the tracker of {finding.axis}:\n\n{upstream_report(summary, finding)}")
        for command in summary.searched.next:
            print_document(fit(f"\nTo find the commit:\n{phrases.visible(command)}\n"))
    return status

"""Compares two stored versions (1.6.5 1.7.0, or ray==2.4.0 ray==2.9.0) or two stored runs."""

import argparse

from forkwatch.cli.options import add_output_options, add_results_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a version, NAME==VERSION, a run's name or folder, or `previous`")
    parser.add_argument("second", metavar="B", help="likewise, or `latest`")
    add_results_option(parser)
    parser.add_argument("--machine", metavar="NAME", help="whose results (default: this one's, or else the newest)")
    parser.add_argument("--file", metavar="FILE", help="the matrix file that lists known regressions")
    add_output_options(parser)


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.cli.output import print_summary
    from forkwatch.findings.summary import exit_status
    from forkwatch.plan.matrix import find_matrix_file, read_matrix, read_tables
    from forkwatch.report.comparing import compare

    file = find_matrix_file(arguments.file)
    blocks = [block for name in read_tables(file) for block in read_matrix(file, name)]
    summary = compare(arguments.results, arguments.first, arguments.second, blocks, arguments.machine)
    print_summary(summary, arguments.format)
    return exit_status(summary, strict=arguments.strict)

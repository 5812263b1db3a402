"""Says what works on this machine, what is lost, and the remedy. Status 3 means that nothing can be measured."""

import argparse

from forkwatch.cli.options import add_results_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_option(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def main(arguments: argparse.Namespace) -> int:
    from forkwatch.cli.output import print_json
    from forkwatch.model.records import FORMAT
    from forkwatch.runner.checkup import check_machine

    checks = list(check_machine(arguments.results))
    if arguments.json:
        print_json({"format": FORMAT, "checks": [check._asdict() for check in checks]})
    for check in () if arguments.json else checks:
        print(f"{check.state:8} {check.name:13} {check.found}")
        for label, text in (("lost", check.lost), ("remedy", check.remedy)):
            if text:
                print(f"{'':22} {label}: {text}")
    return 3 if any(check.state == "broken" for check in checks) else 0

"""Says why a live process tree is stuck, and leaves it running."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", type=int, metavar="PID", help="the tree's first process")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="short for --format json")
    parser.add_argument("--markdown", dest="format", action="store_const", const="markdown", help="for an issue")
    parser.add_argument("--stacks", action="store_true", help="print every stack under the explanation")
    parser.add_argument("--locals", action="store_true", help="show local variables, which may hold secrets")
    parser.add_argument("--environment", action="store_true", help="show environment variables, likewise")
    parser.add_argument("--no-pause", action="store_true", help="skip native frames, which pause a process briefly")


def main(arguments: argparse.Namespace) -> int:
    import msgspec

    from forkwatch.cli.output import print_document, print_json
    from forkwatch.model.records import FORMAT
    from forkwatch.report.accounts import as_markdown, as_text
    from forkwatch.runner.explaining import explain

    account, progress = explain(
        arguments.pid,
        native=not arguments.no_pause,
        show_locals=arguments.locals,
        show_environment=arguments.environment,
    )
    if arguments.format == "json":
        fields = {
            name: value for name, value in msgspec.structs.asdict(account).items() if name not in ("outcome", "cell")
        }
        print_json({"format": FORMAT, "pid": arguments.pid, "progress": progress, **fields})
    elif arguments.format == "markdown":
        print_document(as_markdown(account, progress))
    else:
        print_document(as_text(account, progress, stacks=arguments.stacks or arguments.locals or arguments.environment))
    return 0

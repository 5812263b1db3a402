"""Standard output. Documents for other programs are UTF-8 whatever the locale."""

import sys

import msgspec

from forkwatch.model.summary import Summary
from forkwatch.report.terminal import Printer, plain_console


def print_document(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def print_json(document: object) -> None:
    print_document(msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def print_summary(summary: Summary, format: str) -> None:
    from forkwatch.report.formats import as_csv, as_junit, as_markdown

    if format == "json":
        print_json(summary)
    elif format == "text":
        printer = Printer(plain_console())
        printer.line(f"Measured on {summary.machine}; the newest run used is {summary.run}.\n")
        printer.summary(summary)
    else:
        print_document({"markdown": as_markdown, "junit": as_junit, "csv": as_csv}[format](summary))

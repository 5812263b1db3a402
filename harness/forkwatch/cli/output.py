"""Standard output. Documents for other programs are UTF-8 whatever the locale."""

import sys

import msgspec

from forkwatch.findings.conclusion import concluded
from forkwatch.model.summary import Summary
from forkwatch.privacy.given import given_to_cells, scrubber_for
from forkwatch.privacy.records import without_secrets
from forkwatch.report.formats import DOCUMENTS
from forkwatch.report.phrases import visible
from forkwatch.report.terminal import Printer, plain_console
from forkwatch.report.view import RunView


def print_document(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def print_json(document: object) -> None:
    print_document(msgspec.json.format(msgspec.json.encode(document), indent=1).decode() + "\n")


def print_summary(summary: Summary, format: str, *, strict: bool) -> int:
    """Prints a summary of stored runs, and returns its exit status."""
    summary = without_secrets(scrubber_for(given_to_cells(summary.cells)), concluded(summary, strict=strict))
    view = RunView(summary, strict=strict)
    if format == "json":
        print_json(summary)
    elif format == "text":
        printer = Printer(plain_console())
        printer.summary(view)
        printer.line(f"Measured on {summary.machine}; the newest run used is {summary.run}.")
        printer.check_pipe()
    else:
        print_document(DOCUMENTS[format](view))
    if format == "csv":  # rows have no place for these
        for text in (*view.notes, *view.warnings, *view.problems, view.headline):
            print(visible(text), file=sys.stderr)
    return summary.status

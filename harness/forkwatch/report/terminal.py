"""Findings, then a compact table, for a terminal or a log."""

from rich.console import Console
from rich.text import Text

from forkwatch.findings.commands import again
from forkwatch.model.metrics import FORKS, Metric
from forkwatch.model.summary import CellResult, Finding, Summary, Symptom
from forkwatch.model.words import plural
from forkwatch.report import phrases
from forkwatch.report.remedies import remedy_lines

_COLOURS = {"regression": "bold red", "improvement": "bold green", "change": "bold cyan"}


class PipedConsole(Console):
    """Falls silent when its reader has gone, so that a run still stores its trials."""

    def on_broken_pipe(self) -> None:
        self.quiet = True


def plain_console(*, stderr: bool = False) -> Console:
    """Returns a console that never wraps or highlights, so that its lines can be copied whole."""
    return PipedConsole(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


class Printer:
    """Remembers what it has shown, so findings can appear as they are decided and not again at the end."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown: set[tuple[tuple[str, str], str]] = set()
        self._explained: set[str] = set()

    def check_pipe(self) -> None:
        if self._console.quiet:
            raise BrokenPipeError

    def line(self, text: str = "", label: str = "", style: str = "") -> None:
        self._console.print(
            Text.assemble((phrases.visible(label), style), "  " if label and text else "", phrases.visible(text))
        )

    def findings(self, summary: Summary) -> None:
        """Prints the findings that are not shown yet. Those about one pair of cells share their details."""
        by_pair: dict[tuple[str, str], list[Finding]] = {}
        for finding in summary.findings:
            if (finding.cells, finding.metric) not in self._shown:
                self._shown.add((finding.cells, finding.metric))
                by_pair.setdefault(finding.cells, []).append(finding)
        for first, *rest in by_pair.values():
            self.line(phrases.headline(summary, first) + _standing(first), first.kind.upper(), _COLOURS[first.kind])
            signatures = {symptom.signature for symptom in first.symptoms[:2]}
            *details, command = phrases.details(summary, first, explain=not signatures <= self._explained)
            self._explained |= signatures
            before, after = map(summary.cell, first.cells)
            if phrases.fork_change(before, after, first.after):  # the details have told of the new forks
                rest = [finding for finding in rest if finding.fails or finding.metric != str(Metric("fact", FORKS))]
            others = [f"{f.kind.capitalize()}: {phrases.measured(summary, f)}{_standing(f)}." for f in rest]
            suffering = after if first.symptoms and first.symptoms[0] in after.hangs else before
            remedies = _remedy_command(summary, suffering, first.symptoms[0]) if first.symptoms else []
            for text in (*details, *others, command, *remedies):
                self.line(f"  {text}")
            self.line()

    def summary(self, summary: Summary) -> None:
        from forkwatch.report.tables import block_tables

        self.findings(summary)
        self._symptoms(summary)
        for cell in (cell for cell in summary.cells if cell.tests):
            self.line(cell.label, "TESTS", "bold red")
            for text in (*phrases.lines_on_tests(cell), ""):
                self.line(f"  {text}".rstrip())
        if summary.remedies:
            self.line("", "REMEDIES", "bold cyan")
            for text in (*remedy_lines(summary), ""):
                self.line(f"  {text}".rstrip())
        for title, table in block_tables(summary):
            self.line("", title, "bold")
            widths = [max(len(name), *map(len, table[name])) for name in table.columns]
            for row in [table.columns.tolist(), *table.to_numpy().tolist()]:
                self.line("  " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())
            self.line()
        if any(not timing.alone for cell in summary.cells for timing in cell.steps.values()):
            self.line("Times are medians. Those with ~ ran beside other trials: they are described, never judged.")
        self._caveats(summary)
        self.line("", summary.headline, "bold")

    def _symptoms(self, summary: Summary) -> None:
        """Prints the hangs and failures that no finding has explained, as when there is only one cell."""
        for cell in summary.cells:
            for label, count, symptom in phrases.symptom_groups(cell):
                if symptom.signature not in self._explained:
                    self._explained.add(symptom.signature)
                    about = f"{count}, {symptom.kind}, signature {symptom.signature}{' (new)' if symptom.new else ''}"
                    title = symptom.title if symptom.kind not in ("error", "crash") else ""
                    self.line(f"{cell.label} · {title or about}", label.upper(), "bold red")
                    count_line = [f"Hung: {about}."] if title else []
                    for text in (
                        *symptom.explanation.splitlines(),
                        *count_line,
                        f"Again: {again(cell)}",
                        *_remedy_command(summary, cell, symptom),
                    ):
                        self.line(f"  {text}")
                    self.line()

    def _caveats(self, summary: Summary) -> None:
        for comparison in phrases.open_comparisons(summary):
            self.line(phrases.undecided(summary, comparison), "UNDECIDED", "yellow")
        for answer in phrases.other_answers(summary):
            self.line(answer.text, answer.result.upper(), "yellow")
        skipped: dict[tuple[str, str | None], int] = {}
        for cell in summary.cells:
            if cell.status == "skipped":
                skipped[cell.scenario, cell.reason] = skipped.get((cell.scenario, cell.reason), 0) + 1
        for (scenario, reason), count in skipped.items():
            self.line(f"{scenario}, {plural(count, 'cell')}: {reason}", "SKIPPED", "yellow")
        for note in dict.fromkeys(note for cell in summary.cells for note in phrases.cell_notes(cell)):
            self.line(note, "NOTE", "yellow")
        for warning in summary.warnings:
            self.line(warning, "WARNING", "yellow")
        for problem in summary.problems:
            self.line(problem, "NOT MEASURED", "bold yellow")
        for answer in summary.ledger:
            if answer.result == "unhealthy" and summary.night:
                self.line(f"{answer.text}. If its block is meant to, give that an `expect`", "UNHEALTHY", "bold red")


def _standing(finding: Finding) -> str:
    return f" [{text}]" if (text := phrases.standing(finding)) else ""


def _remedy_command(summary: Summary, cell: CellResult, symptom: Symptom) -> list[str]:
    if not symptom.has_remedies or summary.remedies or cell.is_at_a_commit:
        return []
    return [f"To test remedies: {again(cell, more=['--remedies'])}"]

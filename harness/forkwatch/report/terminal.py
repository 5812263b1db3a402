"""The answer, the findings, and then a compact table, for a terminal or a log."""

from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.text import Text

from forkwatch.findings.commands import again, narrow_command, with_folders
from forkwatch.model.axes import LOCK
from forkwatch.model.metrics import FORKS, HANG_RATE, Metric
from forkwatch.model.summary import CellResult, Finding, Summary, Symptom
from forkwatch.model.words import plural
from forkwatch.model.wrapping import WIDTH, fit
from forkwatch.report import phrases
from forkwatch.report.remedies import cures, remedy_lines

_COLOURS = {"regression": "bold red", "improvement": "bold green", "change": "bold cyan"}
_SCREEN = 24  # lines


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
        self._lines = 0
        self.folders: Mapping[str, str] = {}  # by their masks. Only the run that masked them knows them.

    def check_pipe(self) -> None:
        if self._console.quiet:
            raise BrokenPipeError

    def line(self, text: str = "", label: str = "", style: str = "") -> None:
        label = fit(phrases.visible(label))
        whole = Text(fit("  ".join(filter(None, [label, phrases.visible(with_folders(text, self.folders))]))))
        whole.stylize(style, 0, len(label))
        self._print(whole)

    def _print(self, text: Text) -> None:
        self._console.print(text)
        self._lines += text.plain.count("\n") + 1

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
            for text in (*details, *others, command, *_narrow_command(summary, first), *remedies):
                self.line(f"  {text}")
            self.line()

    def summary(self, summary: Summary) -> None:
        began = self._lines
        self._answer(summary)
        self.line()
        self.findings(summary)
        self._symptoms(summary)
        for cell in (cell for cell in summary.cells if cell.tests):
            self.line(cell.label, "TESTS", "bold red")
            for text in (*phrases.lines_on_tests(cell), ""):
                self.line(f"  {text}".rstrip())
        if summary.remedies:
            self._remedies(summary)
        before = self._lines
        self._caveats(summary)
        if self._lines > before:
            self.line()
        self._tables(summary)
        if self._lines - began > _SCREEN:  # it has scrolled out of sight
            self._answer(summary)

    def _answer(self, summary: Summary) -> None:
        if summary.remedies:
            self.line("", cures(summary), "bold")
        self.line("", summary.headline, "bold")
        searched = summary.searched
        if searched and searched.metric not in (None, HANG_RATE) and any(cell.hangs for cell in summary.cells):
            followed = phrases.metric_name(str(searched.metric))
            self.line(f"The search followed {followed}, but met hangs too. To follow those, give --metric hang_rate.")

    def _remedies(self, summary: Summary) -> None:
        self.line("", "REMEDIES", "bold cyan")
        code = {line for remedy in summary.remedies for line in remedy.how.splitlines()}
        for text in remedy_lines(summary):
            if text.strip() in code:  # it is there to be pasted, so it is never broken
                self._print(Text(f"  {phrases.visible(text)}"))
            else:
                self.line(f"  {text}")
        self.line()

    def _tables(self, summary: Summary) -> None:
        from forkwatch.report.tables import block_tables

        for title, table in block_tables(summary):
            self.line("", title, "bold")
            columns = [[str(name), *table[name]] for name in table.columns]
            for text in _side_by_side(columns, keys=table.columns.tolist().index("hangs")):
                self.line(text)
            self.line()
        if any(not timing.alone for cell in summary.cells for timing in cell.steps.values()):
            self.line("Times are medians. A ~ marks one taken while other trials ran, which is too rough to compare.")

    def _symptoms(self, summary: Summary) -> None:
        """Prints the hangs and failures that no finding has explained, as when there is only one cell."""
        for cell in summary.cells:
            for label, count, symptom in phrases.symptom_groups(cell):
                if symptom.signature not in self._explained:
                    self._explained.add(symptom.signature)
                    about = f"{count}, {symptom.kind}, signature {symptom.signature}{' (new)' if symptom.new else ''}"
                    title = symptom.title if symptom.kind not in ("error", "crash") else ""
                    self.line(f"{cell.label} · {title or about}", label.upper(), "bold red")
                    count_line = [f"Hung{' at first' if summary.remedies else ''}: {about}."] if title else []
                    for text in (
                        *symptom.explanation.splitlines(),
                        *count_line,
                        f"Again: {again(cell)}",
                        *_remedy_command(summary, cell, symptom),
                    ):
                        self.line(f"  {text}")
                    self.line()

    def _caveats(self, summary: Summary) -> None:
        undecided = phrases.open_comparisons(summary)
        for comparison in undecided:
            subject = f"{phrases.subject(summary, comparison)} · {phrases.measured(summary, comparison)}"
            self.line(subject, "UNDECIDED", "yellow")
            self.line(f"  {phrases.why_undecided(comparison)}")
        for comparison in [each for each in undecided if each.more_pairs and each.arms[0].rate][:1]:
            cells = [*map(summary.cell, comparison.cells)]
            if not summary.searched and not summary.night:
                trials = min(cell.trials for cell in cells) + (comparison.more_pairs or 0)
                self.line(
                    f"  To go on until it is decided: {again(*cells, more=['--max-trials', str(max(100, 2 * trials))])}"
                )
        for answer in phrases.other_answers(summary):
            self.line(answer.text, answer.result.upper(), "yellow")
        skipped: dict[tuple[str, str | None], int] = {}
        for cell in summary.cells:
            if cell.status == "skipped":
                skipped[cell.scenario, cell.reason] = skipped.get((cell.scenario, cell.reason), 0) + 1
        for (scenario, reason), count in skipped.items():
            self.line(f"{scenario}, {plural(count, 'configuration')}: {reason}", "SKIPPED", "yellow")
        for note in dict.fromkeys(note for cell in summary.cells for note in phrases.cell_notes(cell)):
            self.line(note, "NOTE", "yellow")
        for warning in summary.warnings:
            self.line(warning, "WARNING", "yellow")
        for problem in summary.problems:
            self.line(problem, "NOT MEASURED", "bold yellow")
        for answer in summary.ledger:
            if answer.result == "unhealthy" and summary.night:
                self.line(f"{answer.text}. If its block is meant to, give that an `expect`", "UNHEALTHY", "bold red")


def _side_by_side(columns: list[list[str]], keys: int) -> Iterator[str]:
    """Yields a table's lines. Columns that do not fit go into a further table, which repeats the first `keys`."""
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    parts = [padded[: keys + 1]]
    for column in padded[keys + 1 :]:
        if sum(2 + len(each[0]) for each in (*parts[-1], column)) > WIDTH:
            parts.append(padded[:keys])
        parts[-1].append(column)
    for part in parts:
        yield from (f"  {'  '.join(row)}".rstrip() for row in zip(*part, strict=True))


def _standing(finding: Finding) -> str:
    return f" [{text}]" if (text := phrases.standing(finding)) else ""


def _narrow_command(summary: Summary, finding: Finding) -> list[str]:
    if finding.axis != LOCK or finding.kind != "regression" or summary.searched or summary.night:
        return []
    command = narrow_command(*map(summary.cell, finding.cells))
    return [f"To find the package: {command}"] if command else []


def _remedy_command(summary: Summary, cell: CellResult, symptom: Symptom) -> list[str]:
    if not symptom.has_remedies or summary.remedies or cell.is_at_a_commit:
        return []
    return [f"To test remedies: {again(cell, more=['--remedies'])}"]

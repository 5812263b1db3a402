"""A summary as Markdown, JUnit XML or CSV."""

import csv
from collections.abc import Iterator
from xml.etree import ElementTree

import pandas as pd

from forkwatch.findings.conclusion import status_of
from forkwatch.findings.summary import size_of
from forkwatch.model.summary import Summary
from forkwatch.report import phrases
from forkwatch.report.markdown import escaped, fenced
from forkwatch.report.phrases import visible
from forkwatch.report.remedies import remedy_lines
from forkwatch.report.tables import block_tables

# A GitHub comment holds 65,536 characters, and a job summary 1 MiB.
MARKDOWN_LIMIT = 60_000
_LONGEST_PART = 12_000


def _markdown_table(table: pd.DataFrame) -> str:
    rows = [table.columns.tolist(), ["---"] * len(table.columns), *table.to_numpy().tolist()[:80]]
    return "\n".join("| " + " | ".join(escaped(text[:80]) for text in row) + " |" for row in rows)


def _unexplained_symptoms(summary: Summary) -> Iterator[str]:
    explained = {symptom.signature for finding in summary.findings for symptom in finding.symptoms[:2]}
    for cell in summary.cells:
        for label, count, symptom in phrases.symptom_groups(cell):
            if symptom.signature not in explained:
                explained.add(symptom.signature)
                heading = f"**{label.capitalize()}:** {escaped(f'{cell.label[:500]} · {count} · {symptom.title}')}"
                more = fenced(symptom.explanation[:_LONGEST_PART]) if label == "hang" else escaped(symptom.advice)
                yield f"{heading}\n\n{more}".rstrip()


def as_markdown(summary: Summary) -> str:
    """Returns Markdown that fits a GitHub comment. What matters most comes first, and the end is dropped to fit."""
    parts = [
        f"## forkwatch: {escaped(summary.headline[:1000])}",
        escaped(f"Measured on {summary.machine}, in {summary.run}."),
    ]
    parts += [f"**Not measured:** {escaped(problem[:500])}" for problem in summary.problems[:10]]
    for finding in summary.findings:
        standing = f" ({text})" if (text := phrases.standing(finding)) else ""
        parts.append(f"**{finding.kind.capitalize()}{standing}:** {escaped(phrases.headline(summary, finding)[:500])}")
        if finding.kind != "change" or finding.fails or finding.symptoms or finding.causes:
            parts[-1] += "\n\n" + fenced("\n".join(phrases.details(summary, finding))[:_LONGEST_PART])
    parts += _unexplained_symptoms(summary)
    for cell in (cell for cell in summary.cells if cell.tests):
        parts.append(f"**Tests:** {escaped(cell.label[:500])}\n\n" + fenced("\n".join(phrases.lines_on_tests(cell))))
    parts += [fenced("\n".join(remedy_lines(summary)))] if summary.remedies else []
    parts += [f"**{each.result.capitalize()}:** {escaped(each.text[:500])}" for each in phrases.other_answers(summary)]
    parts += [
        f"**Undecided:** {escaped(phrases.undecided(summary, each)[:500])}"
        for each in phrases.open_comparisons(summary)
    ]
    parts += [f"**Warning:** {escaped(warning[:500])}" for warning in summary.warnings]
    parts += [f"#### {escaped(title[:300])}\n\n{_markdown_table(table)}" for title, table in block_tables(summary)]
    size = 0
    for count, part in enumerate(parts):
        if (size := size + len(part.encode()) + 2) > MARKDOWN_LIMIT:
            parts[count:] = [
                f"…and {len(parts) - count} more parts, which do not fit here. The dashboard has them all."
            ]
            break
    return "\n\n".join(parts) + "\n"


def as_junit(summary: Summary, *, strict: bool = False) -> str:
    """Returns JUnit XML that has a failure where the status is 1, and an error where it is 3."""
    suite = ElementTree.Element("testsuite", name="forkwatch")
    findings = {(finding.cells, finding.metric): finding for finding in summary.findings}

    def case(group: str, name: str, result: str | None = None, message: str = "", text: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=visible(group), name=visible(name))
        if result:
            attributes = {} if result == "system-out" else {"message": visible(message)}
            ElementTree.SubElement(element, result, attributes).text = visible(text)

    for comparison in summary.comparisons:
        place = (
            summary.cell(comparison.cells[1]).scenario,
            f"{phrases.subject(summary, comparison)} · {comparison.metric}",
        )
        if finding := findings.get((comparison.cells, comparison.metric)):
            text = "\n".join([phrases.headline(summary, finding), *phrases.details(summary, finding)])
            case(*place, "failure" if finding.fails else "system-out", phrases.measured(summary, finding), text)
        else:
            case(*place, "skipped" if comparison.verdict == "undecided" else None, f"undecided: {comparison.reason}")
    for answer in {answer.text: answer for answer in summary.ledger if answer.text}.values():
        status, cells = status_of([answer], strict=strict), answer.question.cells
        group = summary.cell(cells[-1]).scenario if cells else "the run"
        if status == 3:
            case("not measured", answer.text[:100], "error", answer.text)
        elif answer.question.kind == "health" and answer.result != "skipped":
            case(group, answer.text[:200], "failure" if status else "system-out", answer.text, answer.text)
        elif answer.result == "skipped":
            case(group, answer.text[:200], "skipped", answer.text)
    for warning in summary.warnings:
        case("warnings", warning[:100], "system-out", text=warning)
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    (root := ElementTree.Element("testsuites")).append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _not_a_formula(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = visible(value).replace("\n", "\\n").replace("\t", "\\t")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(summary: Summary) -> str:
    findings, rows = {(finding.cells, finding.metric): finding for finding in summary.findings}, []
    for comparison in summary.comparisons:
        finding, cells = findings.get((comparison.cells, comparison.metric)), [*map(summary.cell, comparison.cells)]
        row: list[object] = [
            cells[1].scenario,
            cells[1].label,
            comparison.axis,
            *(c.at[comparison.axis] for c in cells),
        ]
        row += [comparison.metric, comparison.verdict, finding and finding.kind, finding and finding.known]
        for arm in comparison.arms:
            measure = arm.rate or arm.timing
            row += [size_of(arm) if measure else phrases.arm_text(arm), measure and measure.trials]
            row += [arm.rate and arm.rate.low, arm.rate and arm.rate.high]
        rows.append([*map(_not_a_formula, row), cells[1].gpus])
    columns = ["scenario", "cell", "axis", "before", "after", "metric", "verdict", "finding", "known"]
    columns += [f"{side}_{what}" for side in ("before", "after") for what in ("value", "trials", "low", "high")]
    columns.append("gpus")
    return pd.DataFrame(rows, columns=columns, dtype=object).to_csv(index=False, quoting=csv.QUOTE_MINIMAL)

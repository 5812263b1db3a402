"""A finding as a bug report for the project that it blames."""

from forkwatch.model.axes import shortened
from forkwatch.model.summary import Finding, Summary
from forkwatch.report import phrases
from forkwatch.report.markdown import escaped, fenced


def upstream_report(summary: Summary, finding: Finding) -> str:
    cells = [summary.cell(id) for id in finding.cells]
    values = [phrases.rate_text(arm.rate) if arm.rate else phrases.arm_text(arm) for arm in finding.arms]
    stack = {"python": cells[1].python, **cells[1].packages}
    others = ", ".join(f"{name} {version}" for name, version in stack.items() if name != finding.axis)
    explanation = "\n".join(phrases.details(summary, finding)[:-1])
    parts = [
        f"### {escaped(f'{finding.axis} {shortened(finding.after)}: {phrases.measured(summary, finding)}')}",
        escaped(f"Running {finding.scenario} in fresh processes, with the two versions interleaved on one machine:"),
        f"| {escaped(finding.axis)} | {escaped(phrases.metric_name(finding.metric))} |\n| --- | --- |\n"
        + "\n".join(
            f"| {escaped(a)} | {escaped(b)} |" for a, b in zip((finding.before, finding.after), values, strict=True)
        ),
        escaped(f"On Linux ({summary.machine}){f', with {others}' if others else ''}. Intervals are 95%."),
        fenced(explanation) if explanation else "",
        f"To reproduce it with forkwatch:\n\n{fenced(finding.again)}",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"

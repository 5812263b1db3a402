"""How a job's profile reads."""

import re

from forkwatch.model.startups import LATE_LAUNCH, JobProfile, Saving, Stretch
from forkwatch.report.phrases import visible

_ADVICE = {
    "reimport": "{who} imports {what} again{at}. Start workers by fork where that is safe, or by forkserver with "
    'set_forkserver_preload(["{what}"]).',
    "bytecode": "Bytecode is compiled on every start, since it is never saved. Run `python -m compileall` on the "
    "environment and your code, or unset PYTHONDONTWRITEBYTECODE and give PYTHONPYCACHEPREFIX a folder that lasts.",
    "late rank": "{who} is late, and every other rank waits for it. It took longer than they did{at}.",
    LATE_LAUNCH: "{who} is late, since another rank launches it, and it then starts from the beginning. "
    "Launch the ranks together, as torchrun does.",
    "retries": "{who} slept between retries{at}. Start what it connects to sooner, or retry more often.",
}


def _seconds(value: float) -> str:
    return f"{value:6.2f} s"


def _advice(saving: Saving) -> str:
    text = _ADVICE[saving.what if (saving.kind, saving.what) == ("late rank", LATE_LAUNCH) else saving.kind].format(
        who=saving.who, what=saving.what, at=saving.where and f" at {_short(saving.where)}"
    )
    return text.removesuffix(" It took longer than they did.")


def _short(place: str) -> str:
    return re.sub(r"/.*/", "/…/", place.removesuffix(" <module>"))


def _place(stretch: Stretch, above: str) -> str:
    """An import's line in a package comes first. The user's is left out if the row above has it."""
    places = [stretch.via, "" if stretch.via and stretch.where == above else stretch.where]
    return " ← ".join(map(_short, filter(None, places)))


def profile_text(profile: JobProfile) -> str:
    path = profile.critical_path
    rows = [(each.who, each.state, each.what[:60]) for each in path]
    who, state, what = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [f"forkwatch: {profile.seconds:.2f} s until {profile.until}. The critical path:", ""]
    for row, each, above in zip(rows, path, ["", *(each.where for each in path)], strict=False):
        columns = f"{row[0]:{who}}  {row[1]:{state}}  {row[2]:{min(what, 34)}}"
        lines.append(f"{_seconds(each.seconds)}  {columns}  {_place(each, above)}")
        if each.lead is not None:
            lines.append(
                f"{'':10}Another worker was done {each.lead:.2f} s sooner. If both count, that is all to gain."
            )
    if phases := [f"{name} {seconds:.2f} s" for name, seconds in profile.phases.items() if seconds >= 0.005]:
        lines += ["", f"Of that: {', '.join(phases)}."]
    if profile.savings:
        lines += ["", "What would help, and the most that each could save:"]
        lines += [f"{_seconds(each.seconds)}  {_advice(each)}" for each in profile.savings]
    lines += [f"Missing: {each}." for each in profile.missing]
    return "".join(f"{visible(line).rstrip()}\n" for line in lines)

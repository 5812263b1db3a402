"""The command that measures a cell, or a pair of cells, again."""

import shlex

from forkwatch.model.metrics import LOCK, RUN, START_METHOD, is_version_axis
from forkwatch.model.records import ACTIVE, Cell


def again(*cells: Cell) -> str:
    first = cells[0]

    def across(values: list[str | None]) -> str:
        return ",".join(dict.fromkeys(filter(None, values)))

    words = ["forkwatch", "run", *([] if first.command else [first.scenario])]
    if first.untouched:
        paths = across([cell.interpreter or f"PATH/TO/python{cell.python}" for cell in cells])
        words += [] if paths == ACTIVE else ["--python", paths]
    elif python := across([cell.python for cell in cells]):
        words += ["--python", python]
    words += [word for requirement in first.asked for word in ("--with", requirement)]
    for axis in first.at:
        values = across(
            [_as_typed(cell.at.get(axis)) if is_version_axis(axis) else cell.at.get(axis) for cell in cells]
        )
        if axis == START_METHOD:
            words += ["--start-method", values]
        elif axis.startswith("param:"):
            words += ["--param", f"{axis[6:]}={values}"]
        elif axis.startswith("env:"):
            words += ["--vary-env", f"{axis[4:]}={','.join(dict.fromkeys(cell.at[axis] for cell in cells))}"]
        elif axis not in ("python", LOCK, RUN):
            words += ["--vary", f"{axis}={values}"]
    for name, value in first.variables.items():
        words += [] if f"env:{name}" in first.at else ["--env", f"{name}={value}"]
    if first.as_of and all(cell.as_of == first.as_of for cell in cells):
        words += ["--as-of", first.as_of]
    if first.replayed:
        words += ["--lock", first.replayed]
    words += ["--timeout", f"{first.timeout:g}"] if first.timeout_chosen else []
    words += ["--network", "host"] if first.network == "host" else []
    words += ["--shake", "--seed", str(first.shake)] if first.shake is not None else []
    return shlex.join([*words, *(["--", *first.args] if first.args else [])])


def _as_typed(version: str | None) -> str | None:
    return "PATH/TO/CHECKOUT" if version and "+local.h" in version else version

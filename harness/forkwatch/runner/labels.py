"""Works out what each of a cell's trials is checked against, and records what they showed."""

import msgspec

from forkwatch.environments.interpreters import packages_on
from forkwatch.environments.modules import installed_by
from forkwatch.model.axes import LOCK, PACKAGE, PYTHON, of_kind
from forkwatch.model.errors import Unavailable
from forkwatch.model.locks import locked_packages
from forkwatch.model.planning import Environment, Job
from forkwatch.model.records import Cell
from forkwatch.model.run import Run
from forkwatch.plan.values import requirement_name
from forkwatch.trial.labels import Label, Ran


def label_of(run: Run, job: Job, environment: Environment) -> Label:
    if not environment.site:
        return Label()
    varied = set(of_kind(job.cell.at, PACKAGE))
    # Someone who sets PYTHONPATH by option means what is on it to be imported.
    named = (
        set() if "PYTHONPATH" in job.variables else set(filter(None, map(requirement_name, job.recipe.requirements)))
    )
    contested = _differing(run, job.cell, environment) if LOCK in job.cell.at else set()
    installed = {name: installed_by(environment.site, name) for name in sorted(varied | named | contested)}
    return Label(
        modules={module: name for name, each in installed.items() for module in each.modules},
        varied=frozenset(name for name in varied if installed[name].modules and not installed[name].has_program),
        pinned=frozenset(varied | named),
        contested=frozenset(contested - varied),
        has_program=any(each.has_program for each in installed.values()),
    )


def _differing(run: Run, cell: Cell, environment: Environment) -> set[str]:
    """Returns the packages of a cell's lock that have another version in a lock that it may be compared with."""
    locks = {other.lock for other in run.cells.values() if other.scenario == cell.scenario and LOCK in other.at}
    others = [locked_packages(run.locks[lock]) for lock in locks if lock and lock in run.locks]
    return {name for name, own in environment.packages.items() if any(each.get(name, own) != own for each in others)}


def check_packages(environment: Environment) -> None:
    """Refuses an environment of the user's in which something has been installed since the run began."""
    if environment.path and packages_on(environment.path) != environment.packages:
        raise Unavailable("its environment's packages changed during the run, which measures one version. Run it again")


def as_it_ran(cell: Cell, ran: Ran) -> Cell:
    """Returns the cell with what one more of its trials has shown."""
    imported = {name: cell.imported.get(name) or file for name, file in ran.imported.items()}
    cell = msgspec.structs.replace(
        cell,
        imported=cell.imported | imported,
        interpreters=tuple(dict.fromkeys((*cell.interpreters, *ran.interpreters)))[:10],
        notes=tuple(dict.fromkeys((*cell.notes, *ran.notes))),
    )
    if ran.own_python:
        cell.python, cell.at, cell.packages = ran.own_python, cell.at | {PYTHON: ran.own_python}, {}
    return cell

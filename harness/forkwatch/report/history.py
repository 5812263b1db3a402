"""Every stored run with its summary: what all reports start from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from forkwatch.findings.summary import summarize
from forkwatch.model.evidence import Account
from forkwatch.model.records import Header
from forkwatch.model.run import Run
from forkwatch.model.summary import Summary
from forkwatch.store.reading import DamagedRun, read_run, read_summary, run_folders


class Entry(NamedTuple):
    folder: Path
    header: Header
    summary: Summary


@dataclass
class History:
    entries: list[Entry] = field(default_factory=list)  # oldest first
    accounts: dict[str, Account] = field(default_factory=dict)  # the newest for each signature
    damaged: list[str] = field(default_factory=list)


def readable_runs(results: Path, damaged: list[str]) -> Iterator[tuple[Path, Run, Summary]]:
    """Oldest first, one in memory at a time. A run that cannot be read is named in `damaged` and left out."""
    seen: set[str] = set()
    for folder in run_folders(results):
        try:
            run = read_run(folder)
            summary = read_summary(folder) or summarize(run, seen, complete=False)
        except DamagedRun as error:
            damaged.append(str(error))
            continue
        seen |= run.accounts.keys()
        yield folder, run, summary


def read_history(results: Path) -> History:
    history = History()
    for folder, run, summary in readable_runs(results, history.damaged):
        history.entries.append(Entry(folder, run.header, summary))
        history.accounts |= {signature: accounts[0] for signature, accounts in run.accounts.items()}
    return history

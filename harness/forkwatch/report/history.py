"""Every stored run with its summary: what all reports start from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from forkwatch.findings.shards import missing_shards
from forkwatch.findings.summary import summarize
from forkwatch.model.evidence import Account
from forkwatch.model.records import Header
from forkwatch.model.run import Run
from forkwatch.model.summary import Summary
from forkwatch.store.reading import DamagedRun, read_run, read_summary, run_folders

_ACCOUNTS_KEPT = 20


class Entry(NamedTuple):
    folder: Path
    header: Header
    summary: Summary

    @property
    def authority(self) -> tuple[bool, bool]:
        """A sort key: a finished run beats an interrupted one, and any other kind beats a search's few trials."""
        return self.summary.complete, self.header.kind not in ("bisect", "narrow")


@dataclass
class History:
    entries: list[Entry] = field(default_factory=list)  # oldest first
    accounts: dict[str, dict[str, Account]] = field(default_factory=dict)  # by signature and cell, newest last
    damaged: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def account_for(self, signature: str, cells: Iterable[str] = ()) -> Account | None:
        """From one of these cells if possible, since one hang can be reached from many places."""
        accounts = self.accounts.get(signature, {})
        return next((accounts[cell] for cell in (*cells, *reversed(accounts)) if cell in accounts), None)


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
        for account in (account for accounts in run.accounts.values() for account in accounts):
            kept = history.accounts.setdefault(account.signature, {})
            kept.pop(account.cell, None)
            kept[account.cell] = account
            if len(kept) > _ACCOUNTS_KEPT:
                del kept[next(iter(kept))]
    if missing := missing_shards([(entry.header, entry.summary) for entry in history.entries]):
        history.gaps.append(missing)
    return history

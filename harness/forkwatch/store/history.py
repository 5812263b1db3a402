"""Every stored run with its summary, fit to be published: what all reports start from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from forkwatch.model.evidence import Account
from forkwatch.model.records import Header
from forkwatch.model.run import Run
from forkwatch.model.summary import Summary
from forkwatch.privacy.given import given_to_cells, scrubber_for
from forkwatch.privacy.records import without_secrets
from forkwatch.store.reading import DamagedRun, read_with_summary, run_folders
from forkwatch.store.shards import missing_shards

_ACCOUNTS_KEPT = 20  # of each signature, besides those that a finding's page shows

# Given a run, its stored summary if it has one, and the signatures of earlier runs. The store judges nothing itself,
# so callers pass `findings.summary.summary_of`.
Summarizer = Callable[[Run, Summary | None, set[str]], Summary]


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
        """Returns a signature's account, from one of these cells if possible: a hang can be reached in many ways."""
        accounts = self.accounts.get(signature, {})
        return next((accounts[cell] for cell in (*cells, *reversed(accounts)) if cell in accounts), None)


def readable_runs(results: Path, summarizer: Summarizer, damaged: list[str]) -> Iterator[tuple[Path, Run, Summary]]:
    """Yields the runs one at a time, oldest first. A run that cannot be read is named in `damaged`."""
    seen: set[str] = set()
    for folder in run_folders(results):
        try:
            run, stored = read_with_summary(folder)
            summary = summarizer(run, stored, seen)
        except DamagedRun as error:
            damaged.append(str(error))
            continue
        seen |= run.accounts.keys()
        yield folder, run, summary


def read_history(results: Path, summarizer: Summarizer) -> History:
    history, blamed = History(), set[str]()
    for folder, run, summary in readable_runs(results, summarizer, history.damaged):
        scrubber = scrubber_for(given_to_cells(summary.cells))  # an older release may have missed a secret
        history.entries.append(Entry(folder, run.header, without_secrets(scrubber, summary)))
        blamed.update(cell for finding in summary.findings for cell in finding.cells)
        for account in (account for accounts in run.accounts.values() for account in accounts):
            kept = history.accounts.setdefault(account.signature, {})
            kept.pop(account.cell, None)
            kept[account.cell] = without_secrets(scrubber, account)
            for cell in [cell for cell in kept if cell not in blamed][:-_ACCOUNTS_KEPT]:
                del kept[cell]
    if missing := missing_shards([(entry.header, entry.summary) for entry in history.entries]):
        history.gaps.append(missing)
    return history


def runs_by_machine(results: Path, summarizer: Summarizer, damaged: list[str]) -> dict[str, list[Run]]:
    """Returns each machine's runs, oldest first. The machine that ran most recently comes last."""
    by_machine: dict[str, list[Run]] = {}
    for _, run, _ in readable_runs(results, summarizer, damaged):
        by_machine[run.header.machine.name] = [*by_machine.pop(run.header.machine.name, ()), run]
    return by_machine

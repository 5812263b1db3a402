"""After a search over releases: the command that would find the commit."""

from forkwatch.environments.installed import compiled_bytes, distributions, repository_of
from forkwatch.findings.commands import search_command
from forkwatch.model.summary import Summary
from forkwatch.runner.executor import Executor
from forkwatch.search.blame import Blamer

SLOW_TO_BUILD = (
    "{package} has much compiled code, so each commit may take hours to build. If it publishes nightly wheels, name "
    "their index and search those first, with --pre and without --repo"
)
_MUCH_COMPILED = 50 * 2**20


def with_next_steps(executor: Executor, blamer: Blamer, summary: Summary) -> Summary:
    """Adds a command for each finding whose package names its repository. That may be private, so store it first."""
    assert summary.searched
    steps = summary.searched.next
    for finding in summary.findings if summary.complete else ():
        package = distributions(executor.environment_of(blamer.jobs[finding.cells[1]])).get(finding.axis)
        if package and (url := repository_of(package)):
            ends = [version.partition("+")[0] for version in (finding.before, finding.after)]
            command = search_command(summary.cell(finding.cells[1]), finding.axis, ends, url, finding.metric)
            warning = f"# {SLOW_TO_BUILD.format(package=finding.axis)}.\n"
            steps.append(warning + command if compiled_bytes(package) > _MUCH_COMPILED else command)
    return summary

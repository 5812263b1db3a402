"""Keeps the results folder on a git branch of its own, without touching the checkout's index or files."""

import io
import os
import tarfile
import tempfile
import time
from pathlib import Path, PurePosixPath

from forkwatch.store.git import GitFailed, run_git

_ATTEMPTS = 5
_AUTHOR = {
    f"GIT_{who}_{what}": text
    for who in ("AUTHOR", "COMMITTER")
    for what, text in (("NAME", "forkwatch"), ("EMAIL", "forkwatch@invalid"))
}


def _git(*arguments: str, **variables: str) -> bytes:
    return run_git(*arguments, variables=os.environ | _AUTHOR | variables, seconds=600)


def _tip(remote: str, branch: str) -> str | None:
    if not (listed := _git("ls-remote", "--heads", "--", remote, f"refs/heads/{branch}").split()):
        return None
    _git("fetch", "--quiet", "--no-write-fetch-head", "--", remote, f"refs/heads/{branch}")
    return listed[0].decode()


def pull(results: Path, remote: str, branch: str) -> int:
    """Copies the files that the folder lacks, and returns their number."""
    if (tip := _tip(remote, branch)) is None:
        return 0
    copied = 0
    with tarfile.open(
        fileobj=io.BytesIO(_git("-C", _git("rev-parse", "--show-toplevel").decode().strip(), "archive", tip))
    ) as archive:
        for member in archive:
            parts = PurePosixPath(member.name).parts
            plain = member.isfile() and len(parts) >= 3 and not any(part.startswith((".", "/")) for part in parts)
            if plain and not (path := results.joinpath(*parts)).exists() and (file := archive.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.read())
                copied += 1
    return copied


def push(results: Path, remote: str, branch: str) -> bool:
    """Adds the folder's files to the branch. Runs have names of their own, so losing a race only means trying again."""
    for attempt in range(_ATTEMPTS):
        tip = _tip(remote, branch)
        with tempfile.TemporaryDirectory() as folder:
            where = {
                "GIT_DIR": _git("rev-parse", "--absolute-git-dir").decode().strip(),
                "GIT_INDEX_FILE": os.path.join(folder, "index"),
                "GIT_WORK_TREE": str(results.absolute()),
            }
            _git("read-tree", tip or "--empty", **where)
            _git("-C", str(results), "add", "--force", "--ignore-removal", "--", ".", **where)
            tree = _git("write-tree", **where).decode().strip()
        if tip and tree == _git("rev-parse", f"{tip}^{{tree}}").decode().strip():
            return False
        commit = _git("commit-tree", tree, "-m", "Add results", *(["-p", tip] if tip else [])).decode().strip()
        try:
            _git("push", "--quiet", "--", remote, f"{commit}:refs/heads/{branch}")
            return True
        except GitFailed:
            if attempt == _ATTEMPTS - 1 or _tip(remote, branch) == tip:
                raise
            time.sleep(attempt / 2)
    raise AssertionError("the last attempt returns or raises")

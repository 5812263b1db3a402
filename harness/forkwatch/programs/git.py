"""Runs git."""

import threading
from collections.abc import Mapping

from forkwatch.programs.running import run_program

# A hook that calls forkwatch has these set, and they would turn git to the user's own checkout.
_OF_A_HOOK = dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"))


def run_git(
    folder: object,
    *words: object,
    variables: Mapping[str, str] = {},
    cancelled: threading.Event | None = None,
    script: str = "",
) -> bytes:
    command = ["git", "-C", folder, "-c", "core.quotePath=false", "-c", "log.showSignature=false", *words]
    prompt = {"GIT_TERMINAL_PROMPT": "0"} if cancelled else {}
    return run_program(command, {**_OF_A_HOOK, **prompt, **variables}, 3600, cancelled, script.encode())

"""Works out what runs a scenario's file, and refuses files that only look like Python."""

import ast
import json
import os
import shlex
import shutil
import warnings
from pathlib import Path

from forkwatch.model.errors import BadInput

_OTHER_LANGUAGES = {".sh": "bash", ".bash": "bash", ".sbatch": "bash", ".slurm": "bash", ".zsh": "zsh"}
_DATA = (".json", ".yaml", ".yml", ".toml", ".txt", ".md", ".ini", ".cfg", ".lock", ".csv")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def launcher_for(path: Path, name: str, data: bytes) -> tuple[str, ...] | None:
    """Returns the words that go before the file's path in its command, or None if the cell's Python runs it."""
    _refuse_data(path, name, data)
    if data.startswith(b"\x7fELF"):
        if not os.access(path, os.X_OK):
            raise BadInput(f"the program {name} may not be run. Allow it with `chmod +x {shlex.quote(name)}`.")
        return ()
    first_line = data.partition(b"\n")[0].decode("utf-8-sig", "replace")
    has_shebang = first_line.startswith("#!")
    if path.suffix == ".py" or (has_shebang and ("python" in first_line or "uv " in first_line)):
        _refuse_tests(name, data)
        return None
    if has_shebang:
        return _from_shebang(name, first_line)
    if shell := _OTHER_LANGUAGES.get(path.suffix.lower()):
        raise BadInput(
            f"the script {name} has no #! line to say what runs it. Add one, or give it as a command: "
            f"forkwatch run -- {shell} {shlex.quote(name)}"
        )
    return None


def _refuse_data(path: Path, name: str, data: bytes) -> None:
    """Refuses notebooks and data files. Python may run one as a literal, which does nothing and ends with status 0."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if path.suffix.lower() == ".ipynb" or (isinstance(document, dict) and "cells" in document):
        raise BadInput(
            f"{name} is a notebook, and forkwatch runs scripts. Convert it with "
            f"`jupyter nbconvert --to script {shlex.quote(name)}`, and give the script that this writes."
        )
    if isinstance(document, dict | list) or (path.suffix.lower() in _DATA and not data.startswith(b"#!")):
        raise BadInput(f"{name} holds data, not a program. Give the script to run, and its arguments after --.")


def _refuse_tests(name: str, data: bytes) -> None:
    """Refuses a file that defines tests and calls nothing of its own. As a script it would pass, with no test run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(data).body
    except (SyntaxError, ValueError, RecursionError):
        return  # the cell's Python may be newer than ours, and its trials report a true error
    definitions = [node for node in body if isinstance(node, _DEFINITIONS)]
    inside = [node for each in definitions if isinstance(each, ast.ClassDef) for node in each.body]
    functions = [node for node in definitions + inside if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    top_level = [node for each in body if each not in definitions for node in ast.walk(each)]
    used = {node.id for node in top_level if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    calls = [node.value for node in top_level if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    is_at_work = calls or "__name__" in used or used & {node.name for node in definitions}
    if any(node.name.startswith("test_") for node in functions) and not is_at_work:
        raise BadInput(
            f"{name} only defines tests, and as a script it would run none of them. "
            f"Run it with: forkwatch run -- pytest {shlex.quote(name)}"
        )


def _from_shebang(name: str, line: str) -> tuple[str, ...]:
    if line.endswith("\r"):
        raise BadInput(f"the script {name} has Windows line ends, which a shell cannot run. Save it with LF line ends.")
    words = tuple(line[2:].strip().split(None, 1))  # the kernel, too, passes all the rest as one argument
    if not words or not (program := shutil.which(words[0])):
        raise BadInput(f"the #! line of {name} names a program that is not installed: {line[2:].strip()!r}.")
    return (program, *words[1:])

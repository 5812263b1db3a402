"""Reads a command's shell scripts and makefiles, to tell whether they would notice the probe on PYTHONPATH.

`PYTHONPATH ?= src` sets nothing once we have set the variable. The harness asks this of a job, and the probe of each
program that the job starts.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

# How a command uses the variable. It may add entries in either of two ways, which differ when it is not set.
UNUSED, EXTENDS, EXTENDS_IF_SET, DEPENDS_ON_IT = "unused", "extends", "extends if set", "depends on it"

_RECIPES = {
    **dict.fromkeys(("make", "gmake", "MAKE"), ("GNUmakefile", "makefile", "Makefile")),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
}
_INCLUDES, _RUNS_THE_NEXT = (".", "source", "include", "-include"), ("-f", "sh", "bash", "dash", "zsh")
_SUFFIXES = (".sh", ".bash", ".zsh", ".mk", ".env", ".sbatch", ".slurm")
_BETWEEN_WORDS = str.maketrans(dict.fromkeys("'\"`;&|(){}=<>@,", " "))
_MOST_FILES, _MOST_WORDS, _LARGEST = 100, 20_000, 1 << 18
_REAL = (os.open, os.read, os.close, os.stat)  # a test suite may replace these with mocks
_GUARDED = r"\$\{PYTHONPATH:?\+[^{}]*(\{[^{}]*\}[^{}]*)*\}"
_VALUE = r"\$+(PYTHONPATH\b|\{PYTHONPATH(:?-)?\}|\(PYTHONPATH\))"
_IN_A_LIST = rf":\"?{_VALUE}(?![/\w])|{_VALUE}\"?:"
_ONLY_WRITTEN = r"(?<![\w${(])PYTHONPATH *:?=|\b(export|unset) PYTHONPATH[ \t]*(;|$)"
_UNEXPORTED = r"^[ \t]*PYTHONPATH *:?= *\S*[ \t]*$"  # it reaches a program only if the variable was inherited


def _kind(path: str) -> int:
    try:
        return _REAL[3](path).st_mode & 0o170000
    except (OSError, ValueError):
        return 0


def read_start(path: str, size: int) -> bytes:
    open_file, read, close, _ = _REAL
    try:
        descriptor = open_file(path, os.O_RDONLY) if _kind(path) == 0o100000 else -1
        try:
            return read(descriptor, size)
        finally:
            close(descriptor)
    except OSError:
        return b""


def _is_python_script(start: bytes) -> bool:
    # Where the interpreter's path is long, installers write a line of shell that runs it.
    return start[:2] == b"#!" and (b"python" in start.partition(b"\n")[0] or b"\n'''exec' " in start)


def _script(path: str, *, is_read_as_one: bool) -> str:
    """Returns a file's text if it is a script, other than a Python one."""
    start = read_start(path, 200)
    if not start or path.endswith(".py") or b"\0" in start or _is_python_script(start):
        return ""
    is_script = is_read_as_one or start[:2] == b"#!" or path.endswith(_SUFFIXES)
    return read_start(path, _LARGEST).decode(errors="replace") if is_script else ""


def _named_in(text: str, folders: list[str]) -> Iterator[tuple[str, bool]]:
    """Yields each path that a script's words may mean, and whether it would be read as a script."""
    words = text.replace("\n", " \0 ").translate(_BETWEEN_WORDS).split()[:_MOST_WORDS]
    is_including = False  # for the rest of the line, as in `. "$(dirname "$0")/env"`
    for before, word in zip(["", *words], words):
        is_including = word != "\0" and (is_including or before in _INCLUDES)
        is_read = before in _INCLUDES or before in _RUNS_THE_NEXT or (is_including and "/" in word)
        # What follows a variable, as in "$HERE/env.sh", is looked for in the folders that are known.
        name = word.partition("/")[2] if word.startswith("$") else word
        if name and (is_read or "/" in word or word.endswith(_SUFFIXES)):
            yield from (
                (os.path.join(folder, each), is_read) for folder in folders for each in (name, name.lstrip("/"))
            )
    recipes = [name for word in set(words) for name in _RECIPES.get(os.path.basename(word), ())]
    if recipes:
        inner = [os.path.join(folder, word) for folder in folders for word in set(words)]  # as after -C or cd
        for folder in [*folders, *(path for path in inner if _kind(path) == 0o040000)]:
            yield from ((os.path.join(folder, name), True) for name in recipes)


def scripts_of(words: Sequence[str], folder: str, search_path: str) -> dict[str, str]:
    """Returns the text of each script that a command may run, by its path. The command's own words come under ""."""
    if not words or os.path.basename(words[0]).startswith(("python", "pypy")):
        return {}
    found = {"": " ".join(words)}
    places = [folder] if "/" in words[0] else search_path.split(":")
    programs = (os.path.join(folder, place, words[0]) for place in places)
    program = next((path for path in programs if _kind(path) == 0o100000), "")
    if _is_python_script(read_start(program, 200)):
        return {}
    waiting, seen = [(program, True), *_named_in(found[""], [folder])], set()
    for path, is_read_as_one in waiting:
        entry = (os.path.normpath(path), is_read_as_one)
        if entry not in seen and entry[0] not in found and len(found) <= _MOST_FILES:
            seen.add(entry)
            text = _script(path, is_read_as_one=is_read_as_one)
            if text:
                found[entry[0]] = "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#"))
                waiting += _named_in(found[entry[0]], [folder, os.path.dirname(path)])
    return found


def use_of_pythonpath(words: Sequence[str], folder: str, search_path: str) -> str:
    texts = [text for text in scripts_of(words, folder, search_path).values() if "PYTHONPATH" in text]
    if not texts:
        return UNUSED
    import re

    text = "\n".join(texts)
    rest, guarded = re.subn(_GUARDED, "", text)
    rest, plain = re.subn(_IN_A_LIST, "", rest)
    is_unexported = re.search(_UNEXPORTED, text, re.M) and "export PYTHONPATH" not in text
    if (guarded and plain) or is_unexported or "PYTHONPATH" in re.sub(_ONLY_WRITTEN, "", rest, flags=re.M):
        return DEPENDS_ON_IT
    return EXTENDS_IF_SET if guarded else EXTENDS

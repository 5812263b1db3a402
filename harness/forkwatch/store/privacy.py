"""Removes what is private from every text on its way into the store. Results get pushed to public branches."""

import contextlib
import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASS(WORD|WD|PHRASE)?(_|$)|CREDENTIAL|(^|_|API)KEY(_|$)|AUTH(_|$)", re.I
)
_SECRET_VALUE = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|pypi-|sk-|xox[abp]-|eyJ)[\w.-]{16,}|\bAKIA[A-Z0-9]{16}"
)
_URL = re.compile(r"\b(?!(?:tcp|env)://|file://(?!/))[a-z][a-z0-9+.-]{1,20}://[^\s'\"`<>)]+", re.I)
_PACKAGE_ROOT = re.compile(
    r"(?<![\w.~)\]/])/(?:[^\s'\"/]+/)*?(?:(?:site|dist)-packages|lib(?:64)?/python3\.\d+t?)/(?:(?:site|dist)-packages/)?"
)
_QUOTED_ROOT = re.compile(r"(?<=['\"])/[^'\"\n]*/(?:(?:site|dist)-packages|lib(?:64)?/python3\.\d+t?)/")
_QUOTED_PATH = re.compile(r"(?<=['\"])/(?:[^'\"/\n]+/)+(?=[^'\"/\n]*['\"])")
_PATH = re.compile(r"(?<![\w.~)\]/<])/(?:[^\s'\"/:,;()<>]+/)+")
_HARMLESS_VALUE = re.compile(r"[\d.]+|[a-z]+|(C|[a-z]{2}_[A-Z]{2})\.[\w-]+")
_HARMLESS_NAME = re.compile(r"TERM\w*|LANG\w*|LC_\w+|SHLVL|_|GITHUB_(JOB|WORKFLOW|EVENT_NAME|REF_NAME)|NOX_\w+|ASV\w*")
# Too common as words to be replaced, and they name nobody.
_ANONYMOUS = {"root", "user", "runner", "nobody", "ubuntu", "localhost", "python", "test", "ray", "worker", "main"}


def looks_secret(name: str, value: str) -> bool:
    return bool(
        (len(value) >= 4 and _SECRET_NAME.search(name))
        or _SECRET_VALUE.search(value)
        or re.search(r"://[^/\s]+@", value)
    )


def _identities() -> dict[str, str]:
    names = {socket.gethostname(): "<host>"}
    with contextlib.suppress(KeyError, OSError):
        names[getpass.getuser()] = "<user>"
    names |= {os.environ[name]: "<user>" for name in ("USER", "LOGNAME") if name in os.environ}
    return {name: mask for name, mask in names.items() if len(name) >= 3 and name not in _ANONYMOUS}


class Scrubber:
    """`inherited` is the caller's environment. Of `given` (--env) only what looks like a secret is hidden."""

    def __init__(self, inherited: Mapping[str, str], given: Iterable[tuple[str, str]] = ()) -> None:
        given = list(given)
        shown = {value for name, value in given if not looks_secret(name, value)}
        self._masks = {value: f"<${name}>" for name, value in given if value not in shown}
        self._folders = {os.getcwd(), *(value for value in inherited.values() if value.startswith("/"))}
        for name, value in inherited.items():
            ordinary = len(value) < 8 or _HARMLESS_VALUE.fullmatch(value) or _HARMLESS_NAME.fullmatch(name)
            if value.startswith("/") and not looks_secret(name, value):
                continue
            if looks_secret(name, value) or not (ordinary or value in shown):
                self._masks[value] = f"<${name}>"
            # Errors quote an address piece by piece: host='…', or the password alone.
            for password, host in re.findall(r"://(?:(?:[^/:@\s]*:)?([^/@\s]+)@)?([^/:\s]+)", value):
                self._masks |= {part: f"<${name}>" for part in (password, host) if len(part) >= 6}
        self._masks.pop("127.0.0.1", None)
        self._identities = _identities()
        values = [re.escape(value) for value in sorted(self._masks, key=len, reverse=True)]
        words = [rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])" for name in self._identities]
        self._private = re.compile("|".join([*values, *words]) or r"(?!)")
        spaced = sorted((re.escape(folder) for folder in self._folders if " " in folder), key=len, reverse=True)
        self._spaced = re.compile("|".join(spaced) or r"(?!)")

    def text(self, text: str) -> str:
        if "/" in text:
            text = self._spaced.sub("/folder", text)  # a path's end cannot be found past a space
        text = self._private.sub(lambda match: self._masks.get(match[0]) or self._identities[match[0]], text)
        text = _SECRET_VALUE.sub("<secret>", text)
        if "/" in text:
            text = _URL.sub("<url>", text)
            for folders in (_QUOTED_ROOT, _PACKAGE_ROOT, _QUOTED_PATH, _PATH):
                text = folders.sub("", text)
        return text.encode(errors="replace").decode()

    def data(self, value: Any) -> Any:
        """Scrubs every text in a structure of lists and dictionaries."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key) if "/" in key else key: self.data(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item) for item in value]
        return value

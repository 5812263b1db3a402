"""Where a package or an interpreter comes from."""

import functools
import re
from dataclasses import dataclass
from typing import Literal

LATEST = "latest"
_BUILD_MARK = "+local.h"


@dataclass(frozen=True)
class Source:
    """A value of a version axis, or a requirement. Plans and records hold `str(source)`.

    - `release`: found on an index, as 1.7.0 or torch==1.12.1 is.
    - `latest`, `range`: open until the index has been asked.
    - `path`: a folder, wheel or interpreter on this machine. Paths are made absolute as they are read.
    - `build`: the version that a path or URL is locked as, which ends in a digest of its contents.
    - `commit`: a git commit's full hash.
    """

    kind: Literal["release", "latest", "range", "path", "build", "commit"]
    text: str

    @staticmethod
    @functools.cache
    def parse(text: str) -> "Source":
        if text == LATEST:
            return Source("latest", text)
        if text.startswith(("<", ">", "=", "!", "~=")):
            return Source("range", text)
        if re.fullmatch("[0-9a-f]{40}", text):
            return Source("commit", text)
        if text.startswith("/"):
            return Source("path", text)
        return Source("build" if _BUILD_MARK in text else "release", text)

    @staticmethod
    def build(version: str, digest: str) -> "Source":
        return Source("build", f"{version.partition('+')[0]}{_BUILD_MARK}{digest}")

    def __str__(self) -> str:
        return self.text

    @property
    def is_open(self) -> bool:
        return self.kind in ("latest", "range")

    def requirement(self, package: str) -> str:
        """Returns what to ask uv for, to get this value of the package's axis."""
        return self.text if self.kind == "path" else f"{package}=={self.text}"


def is_path(text: str | None) -> bool:
    return text is not None and Source.parse(text).kind == "path"

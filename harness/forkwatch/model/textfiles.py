"""Reads the text files that people hand us, however their editor or shell saved them."""

import codecs
import re
from pathlib import Path

from forkwatch.model.errors import BadInput

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    if data[0:4:2] == b"\0\0":
        return "utf-16-be"
    return "utf-8-sig"


def read_bytes(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read the {what} {path}: {error.strerror}. Check the path.") from None


def plain_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def read_text(path: Path, what: str) -> str:
    data = read_bytes(path, what)
    try:
        return plain_newlines(data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} of the {what} {path} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None

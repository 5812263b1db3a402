"""Parses an option's value, and names the option if that fails. It imports little, since `watch` must start quickly."""

import argparse
from collections.abc import Callable
from typing import TypeVar

from forkwatch.model.errors import BadInput

T = TypeVar("T")


def option(arguments: argparse.Namespace, name: str, parse: Callable[[str], T]) -> T | None:
    text = getattr(arguments, name.replace("-", "_"), None)
    try:
        return None if text is None else parse(text)
    except BadInput as error:
        raise BadInput(f"--{name}: {error}") from None

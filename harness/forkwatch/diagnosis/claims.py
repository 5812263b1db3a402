"""What a rule concludes. report/explanations/ has the words for each name, and fills the values into them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forkwatch.model.evidence import Basis, Frame


class Claim(NamedTuple):
    name: str
    basis: Basis
    frame: Frame | None
    values: Mapping[str, object]


def seen(name: str, frame: Frame | None = None, /, **values: object) -> Claim:
    return Claim(name, "seen", frame, values)


def derived(name: str, frame: Frame | None = None, /, **values: object) -> Claim:
    return Claim(name, "derived", frame, values)


def guessed(name: str, frame: Frame | None = None, /, **values: object) -> Claim:
    return Claim(name, "guessed", frame, values)


class Match(NamedTuple):
    cause: Claim  # its name is the rule's
    key: tuple[str, ...]  # tells this fault from others under the rule. It holds no line number, path or PID
    observed: Sequence[Claim] = ()
    variants: tuple[str, ...] = ()  # the forms of the cause that apply, the most general first
    is_cause: bool = True  # False where a healthy job could be in just this state, so that it gives only a title

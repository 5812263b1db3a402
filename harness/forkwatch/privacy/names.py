"""Tells from the name of a variable, an option or a label whether its value is a secret."""

import functools
import re
from typing import Literal

# "surely": whatever its value looks like. "perhaps": the name has other meanings too, as `key` and `token` do.
Secrecy = Literal["surely", "perhaps", "no"]

SECRET_PART = "token|secret|pass|pw|key|auth|credential|cookie"
_SURE = re.compile(r"\w*(password|passwd|passphrase|pwd|secret)\d*|credentials?|authorization|\w+token|apikey")
_UNSURE = re.compile(r"token|(access|secret)?key|pass|pw|auth|cookie")
_OPENS_A_DOOR = re.compile(r"api|access|secret|private|account|auth|license|signing|encryption|master|subscription")
# After a secret's word, these make a name that is only about the secret: PASSWORD_FILE, token_count.
_ABOUT_IT = re.compile(r"ids?|size|len|length|limit|count|budget|type|file|path|dir|name|mode|sock|max|min|num|per")
# Next to a word that has other meanings, these choose one of those: pad_token, sort_key, forward_pass.
_OTHER_MEANINGS = {
    "token": re.compile(r"pad|eos|bos|unk|sep|mask|cls|stop|first|last|next|start|end|single|max|min|num|per"),
    "key": re.compile(r"sort|group|cache|primary|foreign|partition|join|label|text|input|column|metric|mask|first"),
    "pw": re.compile(r"conv\w*|linear|kernel|layer"),
    "pass": re.compile(r"first|second|single|forward|backward|per"),
}


def _secrecy_of_word(before: str, word: str, after: list[str]) -> Secrecy:
    if any(map(_ABOUT_IT.fullmatch, after)):
        return "no"
    if _SURE.fullmatch(word):
        return "surely"
    other = _OTHER_MEANINGS.get(word)
    if not _UNSURE.fullmatch(word) or (other and any(map(other.fullmatch, [before, *after[:1]]))):
        return "no"
    is_qualified = bool(before and not after) if word in ("token", "pass") else _OPENS_A_DOOR.fullmatch(before)
    return "surely" if is_qualified else "perhaps"


@functools.lru_cache(maxsize=4096)
def secrecy_of(name: str) -> Secrecy:
    """Judges each word by its neighbours, so that PRIMARY_DB_PASSWORD is a secret and primary_key is none."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    found = {_secrecy_of_word(words[n - 1] if n else "", word, words[n + 1 :]) for n, word in enumerate(words)}
    return "surely" if "surely" in found else "perhaps" if "perhaps" in found else "no"

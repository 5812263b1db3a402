"""Files as editors save them, and text to put in them."""

from pathlib import Path

from hypothesis import strategies as st


def saved(folder, text, encoding="utf-8", newline="\n"):
    (path := Path(folder, "file")).write_bytes(text.replace("\n", newline).encode(encoding, "replace"))
    return path


junk = st.text(alphabet="0123456789.,:=<>!~-_/[]#\"' \n\\abemhs+é", max_size=25) | st.text(max_size=10)
words = st.text(st.characters(exclude_characters="/", exclude_categories=["Cs"]), max_size=8)
facts = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False) | words,
    st.lists,
    max_leaves=4,
)

"""Files as people save them, and seeded property tests of every parser."""

import contextlib
import datetime
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forkwatch.model.durations import parse_duration
from forkwatch.model.errors import BadInput
from forkwatch.model.locks import lock_text, locked_packages
from forkwatch.model.records import Cell, Header, Machine, Trial
from forkwatch.plan import values
from forkwatch.plan.blocks import KEYS, read_block
from forkwatch.plan.cells import make_plan
from forkwatch.plan.groups import parse_shard
from forkwatch.plan.lockfiles import read_lock
from forkwatch.plan.matrix import read_matrix, read_tables, shipped_file
from forkwatch.plan.scenarios import read_script
from forkwatch.privacy.scrubber import Scrubber
from forkwatch.reading.stacks import parse_dump
from forkwatch.snapshot.tracebacks import tracebacks
from forkwatch.store.reading import read_run
from forkwatch.store.writing import RunWriter
from forkwatch_probe._events import encode

MATRIX = """[default.a]
scenario = "device_probe"
python = ["3.10"]
with = ["pytorch-lightning==1.7.0"]
vary = { typing-extensions = ["4.10", "4.9"] }
start-method = ["fork"]
as-of = "2022-08-20"
"""
LOCKS = [
    'version = 1\nrequires-python = ">=3.9"\n[[package]]\nname = "a"\nversion = "1.0"\n',
    "--index-url https://x.example\nA==2.0 \\\n --hash=sha256:0  # via me\nB_C[x]==3\nwin==1 ; os_name == 'nt'\n-e .\n",
    'lock-version = "1.0"\n[[packages]]\nname = "a"\nversion = "2.0"\n',
    "# python 3.9.1\na==1\n",
]
SAVES = [
    (encoding, newline) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le") for newline in ("\n", "\r\n")
]


def saved(folder, text, encoding="utf-8", newline="\n"):
    (path := Path(folder, "file")).write_bytes(text.replace("\n", newline).encode(encoding, "replace"))
    return path


@pytest.mark.parametrize("save", SAVES)
def test_encodings_and_line_ends_change_nothing(tmp_path, save):
    clean = read_matrix(saved(tmp_path, MATRIX), "default")
    assert read_matrix(saved(tmp_path, MATRIX, *save), "default") == clean
    for text in LOCKS:
        assert read_lock(saved(tmp_path, text, *save)) == read_lock(saved(tmp_path, text))
    assert [read_lock(saved(tmp_path, text)).kind for text in LOCKS] == ["uv", "requirements", "pylock", "ours"]
    script = saved(tmp_path, '# /// script  \n# dependencies = "Py_Yaml"\n#\n# ///\n', *save)
    if "16" in save[0]:
        with pytest.raises(BadInput, match="Save it as UTF-8"):
            read_script(script, "s")
    else:
        assert read_script(script, "s").dependencies == ("py-yaml",)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('["3.10"]', "3.10"),
        ('["3.10"]', '"python3.10"'),
        ('["4.10", "4.9"]', "[4.10, 4.9]"),
        ('["4.10", "4.9"]', '"4.10, 4.9"'),
        ('["pytorch-lightning==1.7.0"]', '"PyTorch_Lightning == 1.7.0"'),
        ("typing-extensions", "Typing_Extensions"),
        ('start-method = ["fork"]', 'Start_Method = "Fork"'),
        *(('"2022-08-20"', day) for day in ("2022-08-20", '"20 Aug 2022"', '"2022/8/20"', '"20.08.2022"', "20220820")),
    ],
)
def test_other_spellings_change_nothing(tmp_path, old, new):
    clean = read_matrix(saved(tmp_path, MATRIX), "default")
    assert read_matrix(saved(tmp_path, MATRIX.replace(old, new)), "default") == clean


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (
            '[[package]]\nname = "a"\nversion = "1"\npython-versions = "*"\n[metadata]\nlock-version = "2.0"',
            "poetry export",
        ),
        ('[metadata]\nlock_version = "4.5"\ncontent_hash = "x"\n[[package]]\nname = "a"', "pdm export"),
        ('{\n  "_meta": {},\n  "default": {}\n}', "pipenv requirements"),
        ("name: mine\ndependencies:\n  - python=3.9\n  - pip", "conda run"),
        ("# platform: linux-64\nnumpy=1.21.0=py39h_0", "conda run"),
        ("@EXPLICIT\nhttps://conda.example/a.conda", "conda run"),
        ("version: 6\nenvironments:\n  default: {}", "pixi run"),
        ('[project]\nname = "a"\nversion = "1"', "uv lock"),
        ("from setuptools import setup\nsetup(name='a')", "uv pip compile"),
        ("Package Version\n------- -------\nidna    3.3", "pip freeze"),
        ("idna=3.3", "no requirement"),
        ("# only a comment", "names no package"),
    ],
)
def test_a_file_that_uv_cannot_install_is_refused_by_name(tmp_path, text, advice):
    with pytest.raises(BadInput, match=advice):
        read_lock(saved(tmp_path, text))


def test_includes_have_limits_and_a_diamond_is_read_once(tmp_path):
    for depth in range(60):
        (tmp_path / f"{depth}.txt").write_text(f"p{depth}\n" + f"-r {depth + 1}.txt\n" * 2 * (depth < 59))
    assert len(read_lock(tmp_path / "9.txt").text.split()) == 51
    with pytest.raises(BadInput, match="more than 50 deep"):
        read_lock(tmp_path / "8.txt")
    (tmp_path / "59.txt").write_text("-c 58.txt")
    with pytest.raises(BadInput, match=r"58\.txt → 59\.txt → 58\.txt"):
        read_lock(tmp_path / "50.txt")
    with pytest.raises(BadInput, match="limit of 32 MB"):
        read_lock(Path("/dev/zero"))
    with pytest.raises(BadInput, match="20,000 entries"):
        read_lock(saved(tmp_path, "./a\n" * 20_001))


def test_the_shipped_matrices_are_valid():
    path = shipped_file("forkwatch.toml")
    plans = {name: make_plan(read_matrix(path, name)) for name in read_tables(path)}
    assert {pair.axis for pair in plans["default"].pairs} >= {"python", "torch", "pytorch-lightning", "ray"}
    assert sum(pair.alpha for pair in plans["default"].pairs) == pytest.approx(0.05)


junk = st.text(alphabet="0123456789.,:=<>!~-_/[]#\"' \n\\abemhs+é", max_size=25) | st.text(max_size=10)
tables = st.recursive(
    junk | st.integers() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(junk, inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("key", KEYS)
@given(value=tables)
def test_any_setting_is_read_or_refused_in_words(key, value):
    with contextlib.suppress(BadInput):
        assert make_plan([read_block("b", {"scenario": "device_probe", key: value}, Path("/nonexistent"))]).jobs


@given(
    st.sampled_from(
        [MATRIX, *LOCKS, "# /// script\n# dependencies = ['a']\n# [tool.forkwatch]\n# margin = 0.2\n# ///"]
    ),
    st.data(),
)
def test_any_damaged_file_is_read_or_refused_in_words(text, data):
    at = data.draw(st.integers(0, len(text)))
    with tempfile.TemporaryDirectory() as folder:
        path = saved(folder, text[:at] + data.draw(junk) + text[at + data.draw(st.integers(0, 5)) :])
        for read in (lambda: read_matrix(path, "default"), lambda: read_lock(path), lambda: read_script(path, "s")):
            try:
                assert read() is not None
            except BadInput as error:
                assert len(str(error)) > 20


@given(
    st.dates(datetime.date(2000, 1, 1), datetime.date(2099, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%b %d, %Y", "%Y%m%d"]),
)
def test_a_date_is_never_misread(day, spelling):
    try:
        assert values.parse_day(day.strftime(spelling)) == day.isoformat()
    except BadInput:
        assert "/" in spelling
        assert day.day <= 12


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 999))
def test_durations_and_shards(hours, minutes, seconds):
    assert parse_duration(f"{hours}h {minutes}m{seconds}s") == hours * 3600 + minutes * 60 + seconds
    assert parse_shard(f"{seconds}/{seconds + hours}") == (seconds, seconds + hours)


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][a-z0-9]{0,5}", fullmatch=True), st.from_regex(r"[1-9]\.[0-9]{1,2}", fullmatch=True)
    )
)
def test_our_locks_read_back(packages):
    with tempfile.TemporaryDirectory() as folder:
        lock = read_lock(saved(folder, lock_text("3.10.13", packages)))
        assert (lock.python, locked_packages(lock.text)) == ("3.10.13", packages)


@given(junk, st.integers(1, 10**6), junk)
def test_tracebacks_and_dumps_are_found_amid_any_output(before, line, after):
    traceback = (
        f'{before}\nTraceback (most recent call last):\n  File "/a/b.py", line {line}, '
        f"in f\n    x\nKeyError: k\n{after}"
    )
    assert ("KeyError", "k", line) in [(t.exception, t.message, t.frames[0].line) for t in tracebacks(traceback)]
    dump = f'{before}\nThread 0x00ff (most recent call first):\n  File "/a/b.py", line {line} in f\n{after}'
    assert (255, line) in [(stack.handle, stack.frames[0].line) for stack in parse_dump(dump)]


words = st.text(st.characters(exclude_characters="/", exclude_categories=["Cs"]), max_size=8)
facts = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False) | words,
    st.lists,
    max_leaves=4,
)
trials = st.builds(
    Trial,
    cell=st.just("a"),
    number=st.integers(0, 50),
    round=st.integers(0, 50),
    outcome=st.sampled_from(["ok", "hang", "error", "crash"]),
    seconds=st.floats(0, 1e6),
    steps=st.dictionaries(words, st.floats(0, 1e6), max_size=2),
    facts=st.dictionaries(words, facts, max_size=2),
)


@given(facts)
def test_the_probes_json_is_json(value):
    assert msgspec.json.decode(encode(value)) == value


@given(st.lists(trials, unique_by=lambda trial: trial.number, max_size=5))
def test_the_store_gives_back_what_it_was_given(records):
    header = Header(run="r", kind="run", started="2026-01-01T00:00:00Z", machine=Machine("m", "cpu", 1, 1, "x"))
    with tempfile.TemporaryDirectory() as folder, RunWriter.create(Path(folder), header, Scrubber({})) as writer:
        writer.add_cell(Cell(id="a", scenario="s", gpus=0))
        for record in records:
            writer.add_trial(record)
        assert read_run(writer.folder) == writer.run
        assert [t.seconds for t in writer.run.trials.get("a", {}).values()] == [t.seconds for t in records]

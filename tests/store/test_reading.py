import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.saved_files import facts, words

import forkwatch as package
from forkwatch.model.records import Cell, Header, Machine, Trial
from forkwatch.privacy.scrubber import Scrubber
from forkwatch.store.reading import read_run
from forkwatch.store.writing import RunWriter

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


@given(st.lists(trials, unique_by=lambda trial: trial.number, max_size=5))
def test_the_store_gives_back_what_it_was_given(records):
    header = Header(run="r", kind="run", started="2026-01-01T00:00:00Z", machine=Machine("m", "cpu", 1, 1, "x"))
    with tempfile.TemporaryDirectory() as folder, RunWriter.create(Path(folder), header, Scrubber({})) as writer:
        writer.add_cell(Cell(id="a", scenario="s", gpus=0))
        for record in records:
            writer.add_trial(record)
        assert read_run(writer.folder) == writer.run
        assert [t.seconds for t in writer.run.trials.get("a", {}).values()] == [t.seconds for t in records]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 0), lambda path: os.truncate(path, 400)])
def test_a_run_that_has_lost_trials_is_named_as_damaged(forkwatch, damage):
    run = forkwatch.json("run", "--trials=5", "--", "true", status=0)["run"]
    damage(next(forkwatch.folder.glob("results/*/*/trials.jsonl")))
    assert f"{run} is damaged: trials.jsonl holds" in forkwatch("report", "--no-asv", status=0).stderr
    assert "1 run damaged" in (forkwatch.folder / "site/badge.svg").read_text()
    with pytest.warns(UserWarning, match=f"{run} is damaged"):
        package.load_results(forkwatch.folder / "results")

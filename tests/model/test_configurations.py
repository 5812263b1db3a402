from msgspec.structs import replace

from forkwatch.model.configurations import Configuration
from forkwatch.model.records import Cell

CELL = Cell(id="a", scenario="job.py", args=("-a", "-b"), at={"demo": "1.0", "param:x": "1", "param:y": "2"})


def test_the_order_of_options_and_the_blocks_name_are_no_part_of_the_key():
    other = replace(CELL, id="b", block="other", at=dict(reversed(CELL.at.items())))
    assert Configuration.of(other) == Configuration.of(CELL)


def test_whatever_changes_what_runs_changes_the_case():
    changes = [
        {"args": ("-b", "-a")},
        {"variables": {"A": "1"}},
        {"shake": 1},
        {"at": CELL.at | {"start_method": "fork"}},
    ]
    assert len({Configuration.of(replace(CELL, **change)).case for change in [{}, *changes]}) == 5


def test_a_version_can_be_left_open():
    newer = Configuration.of(replace(CELL, at=CELL.at | {"demo": "2.0"}))
    assert newer != (older := Configuration.of(CELL)) and newer.without("python") != older.without("python")
    assert newer.without("demo") == older.without("demo") and newer.without() == older.without()

from forkwatch.model.records import Header, Machine, Trial
from forkwatch.model.run import Run


def test_trials_past_an_unfinished_one_are_not_counted():
    run = Run(Header(run="r", kind="run", started="2026-01-01T00:00:00Z", machine=Machine("m", "", 1, 1, "")))
    for number in (0, 1, 2, 4, 2):
        run.add(Trial(cell="a", number=number, round=number, outcome="ok", seconds=1))
    assert [trial.number for trial in run.counted("a")] == [1, 2]

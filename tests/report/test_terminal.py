import pytest

from forkwatch.model.wrapping import WIDTH


@pytest.mark.parametrize("words", [["compare", "1.6.5", "1.7.0"], ["compare", "torch==1.13.1", "2.0.1"], ["list"]])
def test_the_committed_results_fit(forkwatch, committed, words):
    assert max(map(len, forkwatch(*words).stdout.splitlines())) <= WIDTH


def test_the_answer_comes_first_and_an_undecided_comparison_names_the_next_command(forkwatch):
    words = [forkwatch.script("pass"), "--vary-env=A=1,2", "--metric=hang_rate", "--trials=2"]
    output = forkwatch("run", *words, status=0).stdout
    assert output.startswith("Too few trials for a verdict")
    assert "After 2 trials of each" in output and "until it is decided: forkwatch run script.py --max-trials" in output

import os

import pytest


@pytest.mark.parametrize(
    "words", [["run", "--trials=1", "--", "true"], ["run", "--trials=1", "--json", "--", "true"], ["list"]]
)
def test_a_closed_pipe_gives_the_usual_status(forkwatch, words):
    reader, writer = os.pipe()
    os.close(reader)
    process = forkwatch.start(*words, stdout=writer)
    os.close(writer)
    assert "Error" not in process.communicate(timeout=60)[1]
    assert process.returncode == 141
    assert len(list(forkwatch.folder.glob("results/*/*/summary.json"))) == (words[0] == "run")

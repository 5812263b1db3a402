"""What the terminal shows leads with the answer, and fits 100 columns."""

import shlex
import subprocess
import sys
import textwrap

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forkwatch.model.wrapping import WIDTH, fit
from forkwatch.report.remedies import remedy_lines
from forkwatch.store.reading import read_summary

WORDS = st.text("ab-'\" #$\\", min_size=1, max_size=30)


@given(st.lists(WORDS, min_size=5, max_size=20))
def test_a_broken_command_gives_a_shell_the_same_words(words):
    line = f"forkwatch run {shlex.join(words)}  # first set X"
    script = f'forkwatch() {{ printf "%s\\0" "$@"; }}\n{fit(line)}'
    printed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=30).stdout
    assert printed.split("\0")[1:-1] == words


@given(st.lists(st.sampled_from(["word", "`a b`", "←", "→", "a/b.py:12 f", "   ", "x" * 40]), max_size=60))
def test_prose_fits_and_loses_nothing(pieces):
    text = fit(line := " ".join(pieces).strip())
    assert text.split() == line.split()
    assert text.count("a/b.py:12 f") == line.count("a/b.py:12 f") or "→" in line or "←" in line
    assert max(map(len, text.split("\n"))) <= WIDTH


@pytest.mark.parametrize("words", [["compare", "1.6.5", "1.7.0"], ["compare", "torch==1.13.1", "2.0.1"], ["list"]])
def test_the_committed_results_fit(forkwatch, committed, words):
    assert max(map(len, forkwatch(*words).stdout.splitlines())) <= WIDTH


def test_the_answer_comes_first_and_an_undecided_comparison_names_the_next_command(forkwatch):
    words = [forkwatch.script("pass"), "--vary-env=A=1,2", "--metric=hang_rate", "--trials=2"]
    output = forkwatch("run", *words, status=0).stdout
    assert output.startswith("Too few trials for a verdict")
    assert "After 2 trials of each" in output and "until it is decided: forkwatch run script.py --max-trials" in output


def test_the_remedies_that_work_come_first_and_their_code_can_be_pasted(forkwatch):
    source = """
import multiprocessing, threading
lock = threading.Lock()
def work():
    lock.acquire()
if __name__ == "__main__":
    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
"""
    output = forkwatch("run", forkwatch.script(source), "--remedies", "--timeout=3", "--overlap", status=1).stdout
    assert output.startswith("Remedies that work: spawn; forkserver.")
    lines = output.partition("forkserver · ")[2].splitlines()[1:6]
    fixed = forkwatch.script(textwrap.dedent("\n".join(lines)) + source, "fixed.py")
    assert forkwatch.execute([sys.executable, fixed], seconds=30).returncode == 0


def test_a_version_may_lose_its_last_zero_and_an_unknown_one_gets_the_stored_releases(forkwatch, committed):
    assert forkwatch.json("compare", "1.6.5", "1.7")["cells"] == forkwatch.json("compare", "1.6.5", "1.7.0")["cells"]
    message = forkwatch("compare", "1.6.5", "1.77", status=2).stderr
    assert "1.6.5, 1.7.0" in message and "other builds" in message and "c3299d2c59" not in message


def test_a_report_of_a_store_that_does_not_exist_says_so(forkwatch):
    assert "nowhere does not exist" in forkwatch("report", "--results=nowhere", "--no-asv", status=0).stderr


def test_a_remedy_that_works_but_left_a_hang_says_so(committed):
    (stored,) = committed.glob("*/*-run-d848")
    summary = read_summary(stored)
    assert "not none" not in "\n".join(remedy_lines(summary))
    remedy = next(each for each in summary.remedies if each.verdict == "works")
    remedy.hang_rate = msgspec.structs.replace(remedy.hang_rate, count=1)
    assert "\n".join(remedy_lines(summary)).count("fewer than before but not none") == 1

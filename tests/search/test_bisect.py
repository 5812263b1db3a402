import hashlib
import json
import shlex
import signal

import pytest
from driver import wait_until
from package_index import OK, wheel
from support.searches import steps


def test_good_bad_good_with_a_release_that_cannot_be_installed(forkwatch, uses_demo):
    summary = forkwatch.json("bisect", *uses_demo, "demo", "1.0", "1.5", "--metric=hang_rate", status=0)
    assert steps(summary) == [("regression", "demo", "1.1", "1.2"), ("improvement", "demo", "1.3", "1.5")]
    assert min(finding["confidence"] for finding in summary["findings"]) >= 0.97
    assert "with 1.4, which could not be measured" in summary["findings"][1]["notes"][1]
    confirming = [cell for cell in summary["cells"] if cell["id"] in summary["findings"][0]["cells"]]
    assert [cell["as_of"] for cell in confirming] == ["2024-03-10"] * 2


def test_a_time_is_followed_when_that_is_what_differs(forkwatch, uses_demo):
    done = forkwatch("bisect", *uses_demo, "demo", "1.5", "1.6", status=0)
    assert "Following step:work" in done.stderr
    assert "A report for the tracker of demo:\n\n### demo 1.6: work time" in done.stdout


def test_other_failures_and_other_hangs_are_stepped_over(forkwatch, uses_demo):
    summary = forkwatch.json("bisect", *uses_demo, "demo", "1.3", "1.9", status=0)
    assert steps(summary) == [("regression", "demo", "1.8", "1.9")]
    assert "1.3" in summary["searched"]["stepped_over"]
    facts = forkwatch.json("bisect", *uses_demo, "demo", "1.5", "1.8", "--metric=fact:forks", status=0)
    assert steps(facts) == [("change", "demo", "1.6", "1.8")]


def test_a_search_that_follows_something_else_says_how_to_follow_the_hangs_that_it_met(forkwatch, uses_demo):
    output = forkwatch("bisect", *uses_demo, "demo", "1.3", "1.7", "--metric=failure_rate", status=0).stdout
    assert "demo 1.6 → 1.7" in output and "met hangs too. To follow those, give --metric hang_rate" in output


def test_a_regression_between_two_locks_gives_the_command_that_finds_the_package(forkwatch, uses_demo):
    locks = [forkwatch.script(f"demo=={version}", f"{version}.txt") for version in ("1.1", "1.2")]
    output = forkwatch("run", *uses_demo, *(f"--lock={lock}" for lock in locks), status=1).stdout
    command = output.unwrapped.partition("To find the package: forkwatch ")[2].splitlines()[0]
    assert steps(forkwatch.json(*shlex.split(command), "--overlap", status=0)) == [("regression", "demo", "1.1", "1.2")]


def test_a_change_that_vanishes_at_one_date_is_a_dependencys(forkwatch, uses_app):
    summary = forkwatch.json("bisect", *uses_app, "app", "1.0", "2.0", status=0)
    assert steps(summary) == [("regression", "engine", "1.1", "1.2")]
    assert "a dependency did it" in summary["warnings"][0]


def test_users_own_locks_are_narrowed_to_a_release(forkwatch, uses_app):
    digest = hashlib.sha256(wheel("engine", "1.0", OK)).hexdigest()
    forkwatch.script(f"App==1.0\nengine==1.0 \\\n  --hash=sha256:{digest}\ntrim==1.0", "requirements.txt")
    packages = {"app": "2.0", "engine": "1.3", "trim": "2.0"}
    forkwatch.script(
        "".join(f'[[packages]]\nname = "{n}"\nversion = "{v}"\n' for n, v in packages.items()), "pylock.toml"
    )
    summary = forkwatch.json("narrow", *uses_app, "requirements.txt", "pylock.toml", status=0)
    assert steps(summary) == [("regression", "engine", "1.1", "1.2")]


def test_no_confidence_is_quoted_where_there_was_nothing_to_search(forkwatch, uses_demo):
    locks = [forkwatch.script(f"demo=={version}", f"{version}.txt") for version in ("1.1", "1.2")]
    (finding,) = forkwatch.json("narrow", *uses_demo, *locks, "--metric=hang_rate", status=0)["findings"]
    assert (finding["after"], finding["confidence"]) == ("1.2", None)
    assert "confidence" not in " ".join(finding["notes"])


def test_an_interrupted_search_carries_on_from_its_trials(forkwatch, uses_demo):
    words = ("bisect", *uses_demo, "demo", "1.0", "1.3", "--json")
    process = forkwatch.start(*words)
    wait_until(lambda: len(forkwatch.stored("trials.jsonl")) > 8)
    process.send_signal(signal.SIGINT)
    first = json.loads(process.communicate(timeout=60)[0])
    kept = forkwatch.stored("trials.jsonl")
    second = json.loads(forkwatch(*words, status=0).stdout)
    assert (process.returncode, second["run"], steps(second)) == (
        130,
        first["run"],
        [("regression", "demo", "1.1", "1.2")],
    )
    assert forkwatch.stored("trials.jsonl")[: len(kept)] == kept


@pytest.mark.parametrize(
    ("words", "env", "status", "message"),
    [
        ("demo 1.5 1.0", {}, 2, "are reversed"),
        ("demo 1.0 4.0", {}, 2, "no release 4.0"),
        ("nothing 1 2", {}, 2, "no package called"),
        ("demo 1.0 1.5", {"UV_DEFAULT_INDEX": "http://127.0.0.1:9/simple"}, 3, "index is unreachable"),
        ("undated 1.0 2.0 --as-of=2024-01-01", {}, 2, "no upload times"),
        ("trim 1.0 2.0", {}, 3, "No module named 'demo'"),
    ],
)
def test_a_search_that_cannot_start_says_why(forkwatch, uses_demo, words, env, status, message):
    done = forkwatch("bisect", *uses_demo, *words.split(), env=env, status=status)
    assert message in done.stdout + done.stderr

"""Nights that must not be green, and nights that must be. Each follows real releases on a loopback index."""

import json
import shutil

import pytest
from driver import PYTHON
from package_index import HANG, OK, OTHER_HANG, PACKAGES

STEP = "from forkwatch_probe import step\nimport {0}\nwith step('work', 1):\n    [each.work() for each in [{0}]]"


def sleeps(seconds):
    return f"import time\ndef work():\n    time.sleep({seconds})\n"


@pytest.fixture
def publish(monkeypatch, request):
    """Publishes release N.0 of a new package on the day 2024-01-N, for each source given by N."""

    def publish(name, releases):
        name = f"{name}{abs(hash(request.node.name))}"
        listed = {f"{day}.0": (f"2024-01-{day:02}", source, []) for day, source in releases.items()}
        monkeypatch.setitem(PACKAGES, name, listed)
        return name

    return publish


def follow(forkwatch, *packages, settings='metric = "hang_rate"'):
    forkwatch.script(STEP.format(", ".join(packages)))
    block = f'[nightly.b]\nscenario = "script.py"\npython = "{PYTHON}"\nwith = {json.dumps(packages)}\noverlap = true\n'
    forkwatch.script(f"{block}margin = 0.5\nmax-trials = 12\n{settings}", "forkwatch.toml")


def night(forkwatch, day, status, *words):
    return forkwatch.json("nightly", f"--as-of=2024-01-{day:02}", *words, status=status)


def blamed(summary):
    return sorted((f["axis"], f["before"], f["after"], f["known"]) for f in summary["findings"])


@pytest.mark.parametrize("healthy_nights", [0, 1])
def test_a_hanging_cell_fails_every_night_until_it_stops(forkwatch, healthy_nights):
    forkwatch.script('[nightly.b]\nscenario = "script.py"\ntrials = 2\ntimeout = 1\noverlap = true', "forkwatch.toml")
    for source, status in [("pass", 0)] * healthy_nights + [("import time; time.sleep(999)", 1)] * 2 + [("pass", 0)]:
        forkwatch.script(source)
        output = forkwatch("nightly", status=status).stdout
        assert ("script.py:1 <module>" in output) == bool(status)
        forkwatch("report", "--no-asv", status=0)
        assert ("1 configuration hung" in (forkwatch.folder / "site/badge.svg").read_text()) == bool(status)


def test_no_cell_rests_unmeasured(forkwatch):
    forkwatch.script("import os, helper; helper.work(os.environ['N'])")
    forkwatch.script("def work(n): pass", "helper.py")
    block = '[nightly.b]\nscenario = "script.py"\ntrials = 3\ncompare = "none"\nvary-env = { N = [1, 2, 3, 4, 5] }'
    forkwatch.script(f"{block}\ntimeout = 1\noverlap = true", "forkwatch.toml")
    assert "5 configurations had no baseline" in forkwatch.json("nightly", status=0)["headline"]
    forkwatch.script("import time\ndef work(n): time.sleep(999)", "helper.py")
    assert "5 configurations hung" in forkwatch.json("nightly", status=1)["headline"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("run.json", "{"), ("run.json", '{"format": 2}'), ("trials.jsonl", ""), ("summary.json", "[]"), ("locks/*", "")],
)
def test_a_baseline_that_cannot_be_read_gives_3_until_it_is_removed(forkwatch, name, text):
    forkwatch.script('[nightly.b]\ncommand = "true"\ntrials = 2', "forkwatch.toml")
    run = forkwatch.json("nightly", status=0)["run"]
    (folder,) = forkwatch.folder.glob("results/*/*")
    next(folder.glob(name)).write_text(text)
    for _ in range(2):
        assert run in forkwatch.json("nightly", status=3)["problems"][0]
    shutil.rmtree(folder)
    assert "had no baseline" in forkwatch.json("nightly", status=0)["headline"]


@pytest.mark.parametrize("seconds", [0.7, 30], ids=["undecided", "never tried"])
def test_a_budget_that_leaves_the_new_lock_open_gives_3(forkwatch, publish, seconds):
    name = publish("lib", {1: OK, 2: sleeps(seconds)})
    follow(forkwatch, name, settings='metric = "hang_rate"')
    forkwatch.script(f"import {name}\n{name}.work()")
    first = night(forkwatch, 1, 0)
    second = night(forkwatch, 2, 3, "--budget=5s", "--jobs=1")
    assert "No new regression" not in second["headline"]
    assert second["night"]["baselines"] == first["night"]["baselines"]


def test_a_known_slowdown_does_not_cover_for_another(forkwatch, publish):
    old, new = publish("old", {1: sleeps(0.02), 2: sleeps(0.08)}), publish("new", {1: OK, 3: sleeps(0.2)})
    follow(forkwatch, old, new, settings='metric = "step:work"')
    night(forkwatch, 1, 0)
    assert blamed(night(forkwatch, 2, 1)) == [(old, "1.0", "2.0", False)]
    follow(
        forkwatch,
        old,
        new,
        settings='metric = "step:work"\nknown = { metric = "step:work", before = 1.0, after = 2.0 }',
    )
    assert (new, "1.0", "3.0", False) in blamed(night(forkwatch, 3, 1))


KNOWN = 'metric = "hang_rate"\nknown = { metric = "hang_rate", before = 1.0, after = 2.0 }'


SHARED = "from {} import hang as work\n"


@pytest.mark.parametrize("accepted_first", [False, True])
def test_a_known_hang_does_not_cover_for_the_same_hang_from_another_release(forkwatch, publish, accepted_first):
    base = publish("base", {1: OK + HANG.replace("work", "hang")})
    old, new = (
        publish("old", {1: OK, 2: SHARED.format(base)}),
        publish("new", {1: OK, 3: OK + "# 3", 4: SHARED.format(base)}),
    )
    follow(forkwatch, base, old, new)
    night(forkwatch, 1, 0)
    night(forkwatch, 2, 1)
    follow(forkwatch, base, old, new, settings=KNOWN)
    if accepted_first:
        assert blamed(night(forkwatch, 2, 0)) == [(old, "1.0", "2.0", True)]
        for day in (2, 3):
            assert "1 configuration hung as expected" in night(forkwatch, day, 0)["headline"]
    night(forkwatch, 4, 1)


def test_a_known_hang_does_not_cover_for_another_hang_nor_outlast_its_entry(forkwatch, publish):
    name = publish("lib", {1: OK, 2: HANG, 3: OTHER_HANG})
    follow(forkwatch, name, settings=KNOWN)
    for day in (1, 2):
        night(forkwatch, day, 0)
    assert "doze" in forkwatch("nightly", "--as-of=2024-01-03", status=1).stdout
    follow(forkwatch, name)
    night(forkwatch, 2, 1)


def test_small_slowdowns_add_up_against_the_anchor(forkwatch, publish):
    name = publish("lib", {day: sleeps(0.1 * 1.1 ** (day - 1)) for day in range(1, 9)})
    timing = 'metric = "step:work"\nslower-than = "20%"'
    follow(forkwatch, name, settings=timing)
    night(forkwatch, 1, 0)
    for day in range(2, 7):
        summary = night(forkwatch, day, None)
    (finding,) = summary["findings"]
    assert (summary["status"], finding["kind"], finding["differences"]) == (1, "regression", {name: ["1.0", "6.0"]})
    night(forkwatch, 6, 1)
    follow(forkwatch, name, settings=f"{timing}\nknown = {finding['notes'][0].partition('`known`: ')[2]}")
    assert night(forkwatch, 6, 0)["findings"][0]["known"]
    assert night(forkwatch, 7, 0)["findings"] == []


def test_two_nights_can_be_compared(forkwatch, publish):
    name = publish("lib", {1: OK, 2: OK + "# 2", 3: HANG})
    follow(forkwatch, name)
    forkwatch.script(
        (forkwatch.folder / "forkwatch.toml").read_text() + f'\nvary = {{ {name} = "latest" }}', "forkwatch.toml"
    )
    runs = [night(forkwatch, day, status)["run"] for day, status in ((1, 0), (2, 0))]
    assert [c["verdict"] for c in forkwatch.json("compare", "previous", "latest", status=0)["comparisons"]] == ["same"]
    night(forkwatch, 3, 1)
    for first in ("previous", runs[0]):
        assert forkwatch.json("compare", first, "latest", status=1)["findings"][0]["metric"] == "hang_rate"


def test_a_night_that_misses_its_control_moves_no_baseline(forkwatch, publish):
    name = publish("lib", {1: OK, 2: OK + "# 2"})
    follow(forkwatch, name)
    first = night(forkwatch, 1, 0)
    control = 'known = { metric = "hang_rate", before = 1, after = 2, control = true }\nvary-env = { A = [1, 2] }'
    follow(
        forkwatch, name, settings=f'metric = "hang_rate"\n[nightly.control]\ncommand = "true"\ntrials = 2\n{control}'
    )
    assert night(forkwatch, 2, 3)["night"]["baselines"].items() >= first["night"]["baselines"].items()


def test_a_night_that_the_first_release_stored_hands_on_its_baseline(forkwatch, publish):
    follow(forkwatch, publish("lib", {1: OK, 2: HANG}))
    night(forkwatch, 1, 0)
    (folder,) = forkwatch.folder.glob("results/*/*")
    (folder / "questions.jsonl").unlink()
    summary = json.loads((folder / "summary.json").read_text())
    baselines = {key: {"lock": each["lock"]} for key, each in summary["night"]["baselines"].items()}
    summary["search"] = {"night": summary["night"]["day"], "baselines": baselines}
    (folder / "summary.json").write_text(json.dumps({k: v for k, v in summary.items() if k not in ("night", "ledger")}))
    assert blamed(night(forkwatch, 2, 1))[0][1:] == ("1.0", "2.0", False)

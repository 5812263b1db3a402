"""Results get pushed to public branches, and get copied from them."""

import json
import shutil

import pytest
from driver import ROOT
from hypothesis import given
from hypothesis import strategies as st

from forkwatch.store.privacy import Scrubber


def test_nothing_private_reaches_the_store_or_the_site(forkwatch):
    script = forkwatch.script("""
        import os, sys, time, forkwatch_probe
        words = f"{dict(os.environ)} {os.getcwd()}/data.bin {sys.executable} {sys.argv} by {os.environ['USER']}"
        forkwatch_probe.fact("where", [os.path.abspath(__file__), os.environ["CI_TOKEN"]])
        print(words.replace(", ", "\\n"), flush=True)
        if forkwatch_probe.param("end", "") == "hang":
            time.sleep(600)
        raise RuntimeError(os.environ["GIVEN_KEY"] + " at " + os.environ["MIRROR"] + "/x in " + os.getcwd())
    """)
    env = {"CI_TOKEN": "tok-9f8e7d6c", "MIRROR": "https://bot:pa55word@pkgs.corp.example/simple", "USER": "margarethe"}
    words = (forkwatch.folder / script, "--env=GIVEN_KEY=k3y-material", "--env=PLAIN=kept", "--param=end=hang,raise")
    done = forkwatch("run", *words, "--trials=1", "--timeout=1.5", "--overlap", "--", "/srv/private/input.txt", env=env)
    assert "GIVEN_KEY looks like a secret" in done.stderr
    forkwatch("report", "--no-asv", status=0)
    files = [path for name in ("results", "site") for path in (forkwatch.folder / name).rglob("*") if path.is_file()]
    text = "".join(path.read_text() for path in files if path.name != "plotly.min.js")
    private = ("tok-9f8e7d6c", "pa55word", "corp.example", "margarethe", "k3y-material", "/srv/", forkwatch.mark)
    assert [each for each in (*private, str(forkwatch.folder.parent), str(ROOT)) if each in text] == []
    assert all(kept in text for kept in ("RuntimeError", "data.bin", "PLAIN=kept"))


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/home/al ice/v/lib/python3.9/site-packages/ray/worker.py", line 4', 'File "ray/worker.py", line 4'),
        ('File "/usr/lib/python3.9/multiprocessing/pool.py"', 'File "multiprocessing/pool.py"'),
        ("cannot open /data/team/shard.bin: gone", "cannot open shard.bin: gone"),
        (
            "3/4 done in multiprocessing/pool.py via tcp://127.0.0.1:80",
            "3/4 done in multiprocessing/pool.py via tcp://127.0.0.1:80",
        ),
        ("GET https://mirror.example/simple/x failed", "GET <url> failed"),
        ("Bearer ghp_" + "a1" * 18, "Bearer <secret>"),
    ],
)
def test_what_explains_a_hang_survives_scrubbing(text, scrubbed):
    assert Scrubber({}).text(text) == scrubbed


@given(st.text(), st.text(min_size=8).filter(str.strip), st.text())
def test_a_token_never_survives(before, token, after):
    token = "T0" + token
    assert token not in Scrubber({"API_TOKEN": token}).text(before + token + after)


def test_copied_results_write_nowhere_else(forkwatch):
    shutil.copytree(ROOT / "tests/format_1", forkwatch.folder / "results")
    run = next(path.parents[1] for path in forkwatch.folder.glob("results/*/*/evidence/*.json"))
    for number, (old, new) in enumerate(
        [('"signature": "', '"signature": "../../escaped'), ('"demo"', '"../../escaped"')]
    ):
        shutil.copytree(run, copy := run.with_name(f"{run.name}{number}"))
        (copy / "summary.json").write_text((run / "summary.json").read_text().replace(old, new))
    shutil.copytree(run, linked := run.with_name(f"{run.name}2"))
    (linked / "run.json").unlink()
    (linked / "run.json").symlink_to(run / "run.json")
    shutil.copytree(run, newer := run.with_name(f"{run.name}3"))
    (newer / "run.json").write_text(json.dumps({"format": 2}))
    complaints = forkwatch("report", "--no-asv", "--output=out/deep/site", status=0).stderr
    assert not list(forkwatch.folder.rglob("*escaped*"))
    assert f"{run.name}0 is damaged" in complaints
    assert f"{run.name}2 is damaged: run.json is missing, or is not a plain file" in complaints
    assert f"{run.name}3 is in format 2, and this forkwatch reads up to 1" in complaints

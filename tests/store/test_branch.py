import pytest
from driver import wait_until


def test_two_checkouts_push_results_at_once(forkwatch):
    forkwatch.execute(["git", "init", "--bare", "origin"])
    for name in "abc":
        forkwatch.execute(["git", "clone", "origin", name])
        if name != "c":
            forkwatch("run", "--trials=1", "--", "true", cwd=forkwatch.folder / name, status=0)
    pushes = [forkwatch.start("sync", "push", cwd=forkwatch.folder / name) for name in "ab"]
    assert [push.wait(60) for push in pushes] == [0, 0]
    forkwatch("sync", "pull", cwd=forkwatch.folder / "c", status=0)
    assert len(list(forkwatch.folder.glob("c/results/*/*/summary.json"))) == 2
    assert "nothing new" in forkwatch("sync", "push", cwd=forkwatch.folder / "c", status=0).stdout
    assert forkwatch.execute(["git", "-C", "a", "status", "--short"]).stdout == "?? results/\n"


@pytest.mark.parametrize("both_resume", [False, True])
def test_the_longer_copy_of_a_run_wins_and_strays_stay_home(forkwatch, both_resume):
    forkwatch.execute(["git", "init", "--bare", "origin"])
    a, b, c = ({"cwd": forkwatch.folder / name} for name in "abc")
    for name in "abc":
        forkwatch.execute(["git", "clone", "origin", name])
    words = ("--trials=40", "--jobs=1", "--", "sleep", "0.05")

    def stored(clone):
        return sum(path.read_text().count("\n") for path in clone["cwd"].glob("results/*/[!.]*/trials.jsonl"))

    def run_a_little(clone, *resume):
        process, before = forkwatch.start("run", *resume, *words, **clone), stored(clone)
        wait_until(lambda: stored(clone) > before + 2)
        process.terminate()
        process.wait(30)

    run_a_little(a)
    for stray in (a["cwd"] / "results/.env", *(run / "notes.txt" for run in a["cwd"].glob("results/*/*"))):
        stray.write_text("private")
    forkwatch("sync", "push", **a, status=0)
    forkwatch("sync", "pull", **b, status=0)
    if both_resume:
        run_a_little(b, "--resume")
        forkwatch("sync", "push", **b, status=0)
    forkwatch("run", "--resume", *words, **a, status=0)
    for direction, clone in (("push", a), ("push", b), ("pull", b), ("pull", c)):
        forkwatch("sync", direction, **clone, status=0)
    assert stored(b) == stored(c) == 41
    assert "damaged" not in forkwatch("report", "--no-asv", **b, status=0).stderr
    assert len(list(b["cwd"].glob("results/*/.*shorter*/trials.jsonl"))) == both_resume
    files = forkwatch.execute(["git", "-C", "origin", "ls-tree", "-r", "forkwatch-results"]).stdout
    assert ".env" not in files
    assert "notes" not in files

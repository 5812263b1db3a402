"""init, sync, shards, doctor and clean."""

import shutil
import sys

import pytest
from driver import ROOT, wait_until


def test_init_gives_a_valid_project_and_overwrites_nothing(forkwatch):
    forkwatch.script("# mine", "noxfile.py")
    assert "kept   noxfile.py" in forkwatch("init", status=0).stdout
    assert (forkwatch.folder / "noxfile.py").read_text() == "# mine"
    forkwatch("init", "other", status=0)
    workflow = (forkwatch.folder / ".github/workflows/forkwatch.yml").read_text()
    used = {line.split("nox -s ")[1].split()[0] for line in workflow.splitlines() if "nox -s " in line}
    for folder in (forkwatch.folder / "other", ROOT):
        listed = forkwatch.execute([sys.executable, "-m", "nox", "--list"], cwd=folder).stdout
        assert used <= set(listed.split())
    assert "block(lightning)" in listed
    assert forkwatch.json("list", status=0)["matrices"] == {"default": ["sample"], "nightly": ["sample"]}
    assert forkwatch.execute([sys.executable, "-m", "asv", "check"]).returncode == 0


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint(forkwatch):
    forkwatch("init", "--pages", status=0)
    done = forkwatch.execute(
        ["actionlint", *(p for f in (ROOT, forkwatch.folder) for p in f.glob(".github/workflows/*"))]
    )
    assert done.returncode == 0, done.stdout


def test_the_dashboard_is_published_only_on_request(forkwatch):
    forkwatch("init", "private", status=0)
    assert "will be public" in forkwatch("init", "public", "--pages", status=0).stdout
    private, public = (
        (forkwatch.folder / n / ".github/workflows/forkwatch.yml").read_text() for n in ("private", "public")
    )
    assert "name: dashboard" in private and "pages" not in private.lower() and "deploy-pages" in public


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


def test_shards_keep_pairs_together_and_merge_by_copying(forkwatch):
    script = forkwatch.script("import os, sys; sys.exit(os.environ['A'] + os.environ['B'] == '2x')")
    words = (
        "run",
        script,
        "--vary-env=A=1,2",
        "--vary-env=B=x,y,z",
        "--compare=env:A",
        "--trials=8",
        "--metric=failure_rate",
    )
    whole = forkwatch.json(*words, "--results=whole", status=1)
    for number in (1, 2):
        forkwatch(*words, f"--shard={number}/2", f"--results=runner{number}")
    shutil.copytree(forkwatch.folder / "runner2", forkwatch.folder / "results")
    assert "shard 1/2 is missing" in forkwatch("merge", status=3).stdout
    shutil.copytree(forkwatch.folder / "runner1", forkwatch.folder / "results", dirs_exist_ok=True)
    merged = forkwatch.json("merge", status=1)
    verdicts = [sorted((c["cells"], c["verdict"], c["alpha"]) for c in each["comparisons"]) for each in (merged, whole)]
    assert verdicts[0] == verdicts[1]
    assert "I from 1 to N" in forkwatch(*words, "--shard=3/2", status=2).stderr


def test_an_unreachable_cluster_is_reported(forkwatch):
    assert "no cluster answers" in forkwatch("run", "--cluster=127.0.0.1:9", "--", "true", status=3).stderr


def test_doctor_names_what_is_lost_and_the_remedy(forkwatch):
    checks = {
        c["name"]: c for c in forkwatch.json("doctor", env={"FORKWATCH_ISOLATION": "subreaper"}, status=0)["checks"]
    }
    assert checks["namespaces"]["state"] == "limited"
    assert all(word in checks["namespaces"]["remedy"] for word in ("--overlap", "SYS_ADMIN", "NET_ADMIN"))
    assert "broken   results" in forkwatch("doctor", f"--results={forkwatch.script('')}/x", status=3).stdout


def test_clean_spares_results_and_environments_in_use(forkwatch, uses_demo):
    forkwatch.variables["FORKWATCH_CACHE"] = str(forkwatch.folder)
    forkwatch("run", *uses_demo, "--with=demo==1.0", "--trials=1", status=0)
    running = forkwatch.start("run", *uses_demo, "--with=demo==1.6", "--trials=5000", "--jobs=1")
    wait_until(lambda: len(forkwatch.stored("trials.jsonl")) > 2)
    for gentle in ("--dry-run", "--older-than=1h", "--older-than=7d"):
        forkwatch("clean", gentle, status=0)
        assert len(list(forkwatch.folder.glob("environments/*/bin"))) == 2
    assert "kept: in use" in forkwatch("clean", status=0).stdout
    assert [path.name for path in forkwatch.folder.glob("environments/*/lib/*/*/demo-*")] == ["demo-1.6.dist-info"]
    running.terminate()
    running.wait(30)
    assert {trial["outcome"] for trial in forkwatch.stored("trials.jsonl")} == {"ok"}

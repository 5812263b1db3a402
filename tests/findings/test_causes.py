import pytest

import forkwatch as package

SLOWER = """
    import multiprocessing, os, subprocess, time
    from forkwatch_probe import step
    def count_devices():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(time.sleep, (0.1,))
    def connect():
        time.sleep(0.2)
    def crunch(end):
        while time.monotonic() < end:
            pass
    with step("work"):
        crunch(time.monotonic() + 0.05)
        if os.environ["ARM"] == "new":
            import library
            count_devices()
            connect()
            subprocess.run(["sleep", "0.1"])
            crunch(time.monotonic() + 0.1)
"""


@pytest.mark.parametrize(("metric", "command"), [("step:work", []), ("step:total", ["--", "python", "launch.py"])])
def test_each_kind_of_cause_is_found_and_they_add_up(forkwatch, metric, command):
    script = forkwatch.script(SLOWER)
    forkwatch.script("import heavy", "library.py")
    forkwatch.script("import time; time.sleep(0.3)", "heavy.py")
    forkwatch.script("import subprocess, sys; subprocess.run([sys.executable, 'script.py'])", "launch.py")
    summary = forkwatch.json("run", "--vary-env=ARM=old,new", f"--metric={metric}", *(command or [script]), status=0)
    (finding,) = summary["findings"]
    found = {(cause["what"], cause["where"].rpartition(" ")[2]): cause for cause in finding["causes"]}
    assert found.keys() >= {
        ("importing heavy", "<module>"),
        ("sleeping", "connect"),
        ("a forked pool", "count_devices"),
        ("a subprocess", "<module>"),
        ("running or waiting in crunch", "crunch"),
    }
    assert found["importing heavy", "<module>"]["where"].startswith("library.py:1")
    assert found["sleeping", "connect"]["before"] == 0 < 0.19 < found["sleeping", "connect"]["after"]
    before, after = (arm["timing"]["median"] for arm in finding["arms"])
    explained = sum(cause["after"] - cause["before"] for cause in finding["causes"])
    assert explained + finding["unexplained"] == pytest.approx(after - before, abs=1e-4)
    assert explained > (after - before) / 2
    # Profiled trials are in no count.
    assert sum(cell["trials"] + 1 for cell in summary["cells"]) == len(forkwatch.stored("trials.jsonl"))


def test_causes_appear_wherever_the_finding_does(forkwatch, uses_demo):
    forkwatch.script(
        "import time, demo\nif 'demo-1.1' in str(__import__('os').listdir(demo.__file__[:-7])): time.sleep(0.3)"
    )
    words = ("--vary=demo=1.0,1.1", "--metric=step:total")
    assert "sleeping" in forkwatch("run", *uses_demo, *words, status=1).stdout
    assert "sleeping" in forkwatch("compare", "1.0", "1.1", "--format=markdown", status=1).stdout
    assert "sleeping" in package.load_findings(forkwatch.folder / "results")["explanation"][0]
    forkwatch("report", "--no-asv", status=0)
    assert 'class="bar"' in next(forkwatch.folder.glob("site/finding-*.html")).read_text()


def test_profiles_that_do_not_show_the_difference_give_no_cause(forkwatch):
    script = forkwatch.script("""
        import os, time
        time.sleep(0.3 * (os.environ["ARM"] == "new" and "FORKWATCH_PROFILE" not in os.environ))
    """)
    done = forkwatch("run", script, "--vary-env=ARM=old,new", "--metric=step:total", status=0)
    assert "Profiled trials did not show where the difference lies" in done.stdout

import re
import shlex

import pytest
from package_index import HANG, OK, wheel


def test_the_gate_builds_a_checkout_again_after_an_edit(forkwatch, uses_demo):
    (checkout := forkwatch.folder / "checkout").mkdir()
    (checkout / "pyproject.toml").write_text(
        '[project]\nname = "demo"\nversion = "1.1"\n[build-system]\nrequires = ["uv_build"]\n'
        'build-backend = "uv_build"\n[tool.uv.build-backend]\nmodule-root = ""\n'
    )
    (checkout / "demo").mkdir()
    words = ("checkout", *uses_demo, "--against=1.1", "--margin=0.5", "--metric=hang_rate")
    for source, status in ((OK, 0), (HANG, 1)):
        (checkout / "demo/__init__.py").write_text(source)
        assert len(forkwatch.json("gate", *words, status=status)["findings"]) == status


@pytest.mark.parametrize(("source", "status"), [(OK, 0), (HANG, 1)])
def test_the_gate_fails_only_on_a_regression(forkwatch, uses_demo, source, status):
    (forkwatch.folder / "demo-1.1-py3-none-any.whl").write_bytes(wheel("demo", "1.1", source + "# edited"))
    words = ("./demo-1.1-py3-none-any.whl", *uses_demo, "--against=1.1", "--margin=0.5", "--metric=hang_rate")
    assert len(forkwatch.json("gate", *words, status=status)["findings"]) == status


BUSY_ON_IMPORT = """
import os, subprocess, threading
threading.Thread(target=int).start()
subprocess.run(["true"])
os.waitpid(os.fork() or os._exit(0), 0)
"""


def test_with_nothing_named_it_fails_on_what_an_import_newly_starts_and_so_does_its_command(forkwatch):
    forkwatch.project("checkout", "demo", source=BUSY_ON_IMPORT)
    printed = forkwatch("gate", "checkout", "--against=1.1", "--metric=hang_rate", status=1).stdout
    for line in ("1 thread  demo/__init__.py:3", "1 subprocess  demo/__init__.py:4", "1 fork  demo/__init__.py:5"):
        assert f"New: {line}" in printed
    again = shlex.split(re.search("Again: forkwatch (.*)", printed.unwrapped)[1])
    assert "fails the run" in forkwatch(*again, "--metric=hang_rate", status=1).stdout


@pytest.mark.parametrize("own_count", [False, True])
def test_a_gated_count_may_fall_but_not_rise(forkwatch, own_count):
    forkwatch.project("few", "demo", source="")
    forkwatch.project("many", "demo", source="import json, decimal")
    counting = "import sys, demo, forkwatch_probe\nforkwatch_probe.fact('modules', len(sys.modules))"
    words = [*([forkwatch.script(counting)] if own_count else []), "--gate=fact:modules", "--metric=fact:modules"]
    for new, old, status, kind in (("many", "./few", 1, "change"), ("few", "./many", 0, "improvement")):
        (finding,) = forkwatch.json("gate", new, *words, f"--against={old}", status=status)["findings"]
        assert (finding["metric"], finding["kind"]) == ("fact:modules", kind)


def test_a_folder_or_a_script_that_is_no_package_is_bad_input(forkwatch):
    for path in (".", forkwatch.script("pass")):
        assert "is no package. First give a folder" in forkwatch("gate", path, status=2).stderr

"""Each module can be imported first, and its tests can be found from its name."""

import sys

from driver import ROOT

SOURCE = ROOT / "harness/forkwatch"
# Other packages are imported once. Each of ours then starts from none of ours, in a fork of its own.
IMPORT_EACH = """
import importlib, os, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
for name in [name for name in sys.modules if name.startswith("forkwatch")]:
    del sys.modules[name]
for name in sys.argv[1:]:
    if not os.fork():
        importlib.import_module(name)
        os._exit(0)
    assert not os.wait()[1], name
"""


def test_each_module_can_be_imported_alone(forkwatch):
    paths = (path.relative_to(SOURCE.parent).with_suffix("") for path in SOURCE.rglob("[!_]*.py"))
    names = [".".join(path.parts) for path in paths if "scenarios" not in path.parts]
    done = forkwatch.execute(
        [sys.executable, "-W", "ignore", "-c", IMPORT_EACH, *names], env={"OPENBLAS_NUM_THREADS": "1"}
    )
    assert len(names) > 200 and (done.returncode, done.stderr) == (0, "")


def test_each_file_of_tests_is_named_after_a_module():
    strays = []
    for path in (path.relative_to(ROOT / "tests") for path in ROOT.glob("tests/*/**/test_*.py")):
        name = path.stem.removeprefix("test_")
        module = (
            SOURCE.with_name("forkwatch_probe") / f"_{name}"
            if path.parts[0] == "probe"
            else SOURCE / path.parent / name
        )
        strays += [] if module.is_dir() or module.with_suffix(".py").exists() else [path]
    assert strays == []

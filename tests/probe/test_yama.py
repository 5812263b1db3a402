import shutil
import sys

import pytest

from forkwatch.trial.probing import reader_variables


def test_under_yama_each_process_admits_the_reader(forkwatch):
    scopes = [forkwatch.folder / forkwatch.script(f"{scope}\n", f"scope{scope}") for scope in (0, 1)]
    assert [reader_variables(in_namespaces=True, yama=str(scope)) for scope in scopes] == [
        {},
        {"FORKWATCH_READER": "-1"},
    ]
    if not shutil.which("cc"):
        pytest.skip("watching the call needs a C compiler")
    watcher = '#include <stdio.h>\nint prctl(int option, long pid) { return dprintf(1, "%x %ld\\n", option, pid) < 0; }'
    forkwatch.execute(["cc", "-shared", "-fPIC", "-o", "watcher.so", forkwatch.script(watcher, "watcher.c")])
    program = "import os, forkwatch_probe._yama as yama; yama.admit_reader(-1); os.fork() and os.wait()"
    done = forkwatch.execute([sys.executable, "-c", program], env={"LD_PRELOAD": "./watcher.so"})
    assert done.stdout.splitlines() == ["59616d61 -1"] * 2

"""Runs uv and the other programs that build environments, with a deadline, so that none outlives us."""

import os
import re
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from forkwatch.environments.cache import Cache
from forkwatch.environments.cache_folder import cache_home, is_writable
from forkwatch.environments.index import UvSettings
from forkwatch.model.errors import ToolFailed, Unavailable

# The shell kills its process group when our end of its standard input closes, as it does even on SIGKILL.
_TETHER = """exec 3<&0
(read -r _ <&3; kill -9 0) >/dev/null 2>&1 &
"$@" </dev/null 3<&-
status=$?; kill $!; wait $! 2>/dev/null; exit $status"""

# Before Python 3.12 the first use of sysconfig is not thread-safe, and finding uv or py-spy uses it, from threads.
sysconfig.get_config_vars()


def run_tool(cache: Cache, command: Sequence[object], *, seconds: float = 3600, **variables: str | None) -> str:
    """Returns standard output, or raises Unavailable with the tool's own reason. A variable given as None is unset."""
    give_up = time.monotonic() + seconds
    reader, tether = os.pipe()
    with (
        open(reader, "rb") as stdin,
        subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", *map(str, command)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={name: value for name, value in (os.environ | variables).items() if value is not None},
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
        open(tether, "wb"),
    ):
        while True:
            try:
                output, errors = process.communicate(timeout=0.2)
                break
            except subprocess.TimeoutExpired:
                if cache.cancelled.is_set():
                    raise Unavailable("the run ended before this environment was ready") from None
                if time.monotonic() > give_up:
                    raise Unavailable(f"{os.path.basename(str(command[0]))} took over {seconds:.0f} s") from None
    if process.returncode:
        reason = _reason(errors) or f"{os.path.basename(str(command[0]))} ended with {process.returncode}"
        raise ToolFailed(reason, process.returncode)
    return output


def _reason(errors: str) -> str:
    text = " ".join(re.sub(r"[×╰─▶│├]", " ", errors).split()).removeprefix("error: ")
    return text if len(text) <= 900 else f"{text[:500]} … {text[-400:]}"


def uv(cache: Cache, *arguments: object, seconds: float = 3600, **variables: str | None) -> str:
    from uv import find_uv_bin

    settings = {"NO_COLOR": "1", "UV_NO_PROGRESS": "1", **UvSettings().variables(), **variables}
    if cache.limit:
        settings |= {"UV_CACHE_DIR": str(cache.root / "uv"), "UV_LINK_MODE": "hardlink"}
    elif "UV_CACHE_DIR" not in os.environ and not is_writable(cache_home() / "uv"):
        settings["UV_CACHE_DIR"] = str(cache.root / "uv")
    with tempfile.TemporaryDirectory(dir=cache.root) as scratch:
        # setuptools would leave these in a user's checkout, and pack what an earlier build had left in build/.
        config = f"[egg_info]\negg_base = {scratch}\n"
        if arguments[0] == "build":  # other commands may build several packages at once
            config += f"[build]\nbuild_base = {scratch}/build\n"
        Path(scratch, "setup.cfg").write_text(config.replace("%", "%%"))
        if arguments[0] == "build" or arguments[1] == "compile":
            settings |= {"DIST_EXTRA_CONFIG": f"{scratch}/setup.cfg", "PYTHONDONTWRITEBYTECODE": "1"}
        return run_tool(cache, [find_uv_bin(), "--quiet", *arguments], seconds=seconds, **settings)

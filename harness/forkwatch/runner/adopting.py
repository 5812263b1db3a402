"""Gives a user's own repository the files that it needs. Nothing is ever overwritten."""

import json
from importlib import metadata
from pathlib import Path

from forkwatch.model.errors import BadInput
from forkwatch.plan.matrix import shipped_file
from forkwatch.report.asv.views import view_config

REQUIREMENTS = "requirements-forkwatch.txt"
_TEMPLATES = Path(__file__).parents[1] / "templates"


def git_source() -> str | None:
    """The requirement that installs this very forkwatch, if it came from a git address that CI can use too."""
    origin = json.loads(metadata.distribution("forkwatch").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and not origin["url"].startswith("file:"):
        return f"forkwatch @ git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return None


def _files() -> dict[str, str]:
    # The bare name would fetch whatever a public index has under it.
    placeholder = (
        "# Replace the next line with: forkwatch @ git+ADDRESS@COMMIT, or the path of a wheel.\n./path/to/forkwatch.whl"
    )
    asv = view_config("", ".asv/_root", results="results") | {"project": "forkwatch", "benchmark_dir": "benchmarks"}
    return {
        "forkwatch.toml": (_TEMPLATES / "forkwatch.toml.in").read_text(),
        "scenarios/sample.py": (_TEMPLATES / "sample.py.in").read_text(),
        "noxfile.py": (_TEMPLATES / "noxfile.py.in").read_text(),
        "asv.conf.json": json.dumps(asv, indent=2) + "\n",
        "benchmarks/__init__.py": "",
        "benchmarks/hang_rate.py": (_TEMPLATES / "benchmarks.py.in").read_text(),
        ".github/workflows/forkwatch.yml": shipped_file(".github/workflows/forkwatch.yml").read_text(),
        REQUIREMENTS: f"{git_source() or placeholder}\n",
        ".gitignore": "/.asv/\n/.nox/\n/results/\n/site/\n",
    }


def initialise(folder: Path) -> dict[str, bool]:
    """For each file, whether it was written."""
    written = {}
    for name, text in _files().items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with open(folder / name, "x", encoding="utf-8") as file:
                file.write(text)
            written[name] = True
        except FileExistsError:
            written[name] = False
        except OSError as error:
            raise BadInput(f"cannot write {folder / name}: {error.strerror}. Choose a folder that you own.") from None
    return written

"""asv suites. Each case is a cell of forkwatch.toml, and its trials land in results/."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

"""Whether an innocent-looking call poisons a later fork."""

from forkwatch.model.metrics import POISONS
from forkwatch.runner.suites import track

from . import ROOT

track_poisons_fork = track(POISONS, ROOT, "fork_safety", matrix="nightly")

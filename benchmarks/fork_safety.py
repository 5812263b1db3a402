"""Whether an innocent-looking call poisons a later fork."""

from forkwatch import POISONS, track

from . import ROOT

track_poisons_fork = track(POISONS, ROOT, "fork_safety", matrix="nightly")

"""How often a trial misses its deadline."""

from forkwatch.model.metrics import HANGS
from forkwatch.runner.suites import track

from . import ROOT

track_hangs = track(HANGS, ROOT, "lightning_in_ray", "pool_in_ray")

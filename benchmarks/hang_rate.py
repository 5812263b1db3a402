"""How often a trial misses its deadline, and how often it fails."""

from forkwatch import FAILURES, HANGS, track

from . import ROOT

track_hangs = track(HANGS, ROOT, "lightning_in_ray", "pool_in_ray")
track_failures = track(FAILURES, ROOT, "lightning_in_ray", "pool_in_ray")

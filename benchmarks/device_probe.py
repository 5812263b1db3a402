"""The first look for GPUs in a fresh process, and the import before it."""

from forkwatch.model.metrics import IMPORT, PROBE
from forkwatch.runner.suites import track

from . import ROOT

track_probe = track(PROBE, ROOT)
track_import = track(IMPORT, ROOT)

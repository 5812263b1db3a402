"""The first look for GPUs in a fresh process, and the import before it."""

from forkwatch import IMPORT, PROBE, track

from . import ROOT

track_probe = track(PROBE, ROOT)
track_import = track(IMPORT, ROOT)

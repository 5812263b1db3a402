"""From the last rank's arrival through the first all-reduce."""

from forkwatch import INIT, track

from . import ROOT

track_init = track(INIT, ROOT)

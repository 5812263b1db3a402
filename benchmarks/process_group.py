"""From the last rank's arrival through the first all-reduce."""

from forkwatch.model.metrics import INIT
from forkwatch.runner.suites import track

from . import ROOT

track_init = track(INIT, ROOT)

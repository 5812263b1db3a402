"""What a search's summary says."""


def steps(summary):
    return [(f["kind"], f["axis"], f["before"], f["after"]) for f in summary["findings"]]

"""Counts the verdicts of a simulation."""


def share(verdict, verdicts):
    verdicts = list(verdicts)
    return verdicts.count(verdict) / len(verdicts)

"""Sources for a series of releases."""


def sleeping(seconds):
    return f"import time\n\ndef work():\n    time.sleep({seconds})\n"

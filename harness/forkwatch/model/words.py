"""Wording that findings and reports share."""

import signal


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def ending(code: int) -> str:
    """Returns how a process ended, given its exit status or minus its signal."""
    return f"was killed by {signal_name(-code)}" if code < 0 else f"exited with {code}"


def gpu_words(count: int | None) -> str:
    return plural(count, "GPU") if count else "no GPU"

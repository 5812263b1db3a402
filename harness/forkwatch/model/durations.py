"""Durations, as people type them."""

import math
import re

from forkwatch.model.errors import BadInput

_SPELLINGS = {
    1: ("", "s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    24 * 3600: ("d", "day", "days"),
    7 * 24 * 3600: ("w", "week", "weeks"),
}
_UNITS = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units}


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    parts = re.findall(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*", text)
    if "".join(number + unit for number, unit in parts) == text.replace(" ", "") and all(u in _UNITS for _, u in parts):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
        if seconds > 0 and math.isfinite(seconds) and (len(parts) == 1 or all(unit for _, unit in parts)):
            return float(seconds)
    raise BadInput(f"{text!r} is not a duration. Give positive seconds, or something like 90s, 10m, 1h30m or 7d.")

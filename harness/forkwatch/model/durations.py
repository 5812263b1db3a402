"""Durations, as people type them."""

import math
import re

from forkwatch.model.errors import BadInput

_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    parts = re.findall(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*", text)
    if "".join(number + unit for number, unit in parts) == text.replace(" ", "") and all(u in _UNITS for _, u in parts):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
        if seconds > 0 and math.isfinite(seconds) and (len(parts) == 1 or all(unit for _, unit in parts)):
            return float(seconds)
    raise BadInput(f"{text!r} is not a duration. Give positive seconds, or something like 90s, 10m or 1h30m.")

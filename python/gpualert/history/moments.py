"""Points in the past as people type them: `7d`, `2 weeks`, `1h30m`, `2026-03-01`."""

import re
from datetime import datetime

_UNITS = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    7 * 86400: ("w", "week", "weeks"),
    30 * 86400: ("mo", "month", "months"),
    365 * 86400: ("y", "year", "years"),
}
_SECONDS = {name: seconds for seconds, spellings in _UNITS.items() for name in spellings}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+) *"


def parse_moment(text: str, now: float) -> float:
    """The time that an age or a local date stands for. Raises `ValueError` with advice."""
    age = text.strip().lower().removesuffix(" ago")
    parts = re.findall(_PART, age)
    if re.fullmatch(f"(?:{_PART})+", age) and all(unit in _SECONDS for _, unit in parts):
        return now - sum(float(count) * _SECONDS[unit] for count, unit in parts)
    try:
        if "-" in text:
            return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is neither an age such as 12h or 7d nor a date such as 2026-03-01")

"""What plain values and arrays have in common."""

from __future__ import annotations

import sys
from typing import Any


class Lazy:
    """A module that is imported on first use: `re` and `json` alone would double a small job's time."""

    def __init__(self, module: str) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        __import__(self.module)
        return getattr(sys.modules[self.module], name)


datetime, re = Lazy("datetime"), Lazy("re")


class Unsupported(Exception):
    pass


def zone_parts(zone: Any, moment: Any = None) -> Any:
    """A time zone as its name, if it has one, and its offset."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    offset = zone.utcoffset(moment)
    if not name and offset is None:
        raise Unsupported(f"a time zone of type {type(zone).__name__}")
    return name, offset


def zone_name(parts: Any) -> str:
    if parts[0] and not re.fullmatch(r"(?!dateutil|tzlocal)\w[\w+/-]{0,60}", parts[0]):
        raise ValueError("a bad time zone")
    return parts[0]


def zone(parts: Any) -> Any:
    if parts is None:
        return None
    if zone_name(parts):
        try:
            import zoneinfo

            return zoneinfo.ZoneInfo(parts[0])
        except (ImportError, KeyError):  # Python 3.8, or no zone database: the same instant, by offset
            pass
    return datetime.timezone(parts[1])


def exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError(f"a {type(value).__name__} where a {kind.__name__} belongs")
    return value

"""Sizes, rates and times as people write them."""

import math
import re

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*?)\s*", re.IGNORECASE)
_PREFIXES = ("", "k", "m", "g", "t")
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}


def _split(text: str) -> tuple[float, str]:
    match = _QUANTITY.fullmatch(text)
    if not match or not math.isfinite(float(match[1])):
        return math.nan, "?"
    return float(match[1]), match[2]


def parse_size(text: str) -> int:
    """Bytes in `4096`, `64M` or `64MiB`. Prefixes are binary."""
    number, unit = _split(text)
    match = re.fullmatch(r"(?:([kmgt])i?)?b?", unit.lower())
    if not match or not 0 <= number < 2**63:
        raise ValueError(f"{text!r} is not a size; write it like 4096, 64K or 16MiB")
    return round(number * 1024 ** _PREFIXES.index(match[1] or ""))


def parse_rate(text: str) -> float:
    """Bytes a second in `50GB/s`, `50GiB/s` or `400Mbit/s`."""
    number, unit = _split(text)
    match = re.fullmatch(r"(?:([kmgt])(i?))?(b|bits?|bytes?)(?:/s|/sec|ps)", unit, re.IGNORECASE)
    if not match:
        raise ValueError(f"{text!r} is not a rate; write it like 50GB/s, 50GiB/s or 400Mbit/s")
    if number <= 0:
        raise ValueError(f"{text!r} is not above zero; give a rate like 50GB/s")
    if match[3] == "b":
        prefix = (match[1] or "").upper() + (match[2] or "").lower()
        raise ValueError(f"{text!r} could mean bits or bytes; write {prefix}bit/s or {prefix}B/s")
    rate = number * (1024 if match[2] else 1000) ** _PREFIXES.index((match[1] or "").lower())
    if not 1 <= rate <= 1e18:
        raise ValueError(f"{text!r} is out of range; give a rate from 1B/s to 1000000TB/s")
    return rate / 8 if match[3].lower().startswith("bit") else rate


def parse_time(text: str) -> float:
    """Seconds in `0.5us` or `2ms`."""
    number, unit = _split(text)
    if number == 0 and not unit:
        return 0.0
    if unit.lower() not in _SECONDS or not 0 <= number <= 1e12:
        raise ValueError(f"{text!r} is not a time; write it like 0.5us or 2ms")
    return number * _SECONDS[unit.lower()]


def format_size(size: int) -> str:
    """The inverse of `parse_size`, to four digits."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"

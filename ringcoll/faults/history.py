"""Reads a fault trace: a JSON list of events, each of which starts or ends a fault on a server."""

import json
import os
import reprlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from ringcoll.text.textfiles import read_text

MAX_BYTES = 16 << 20
MAX_DAYS = 36_500  # also catches times that are given in seconds since 1970

_FIELDS = ("node_id", "event_time", "event_type")
_STARTS = {"fault_start": True, "fault_end": False}
_ODDITIES = ("repeated", "unmatched_starts", "unmatched_ends", "out_of_order", "overlapping", "zero_length")


class FaultEvent(NamedTuple):
    server: str
    day: float
    starts: bool
    cause: str


@dataclass(frozen=True)
class FaultTrace:
    faults: list[tuple[int, float, float]]  # server number, first day, last day
    servers_named: int
    days: float  # from day 0 to the last event
    counts: dict[str, int]  # "events", and each of the oddities


class _Object(tuple[tuple[str, Any], ...]):
    """A JSON object as its pairs, so that a key given twice is seen."""


def read_trace(path: str | os.PathLike[str]) -> FaultTrace:
    text = read_text(path, ValueError, MAX_BYTES)
    try:
        records = json.loads(text, object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}, column {error.colno}: not JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise ValueError(f"{path}: the JSON nests too deeply, or holds too long a number") from None
    if not isinstance(records, list):
        raise ValueError(f"{path}: expected a JSON list of events, each with {', '.join(_FIELDS)}")
    events = []
    for number, record in enumerate(records, 1):
        try:
            events.append(_event(record))
        except ValueError as error:
            raise ValueError(f"{path}, record {number}: {error}") from None
    if not any(event.day for event in events):
        raise ValueError(f"{path}: no event comes after day 0, so there is no time to replay")
    return _pair(events)


def _event(record: Any) -> FaultEvent:
    if not isinstance(record, _Object):
        raise ValueError(f"expected an object with {', '.join(_FIELDS)}, not {reprlib.repr(record)}")
    fields: dict[str, Any] = {}
    for key, value in record:
        if (name := key.strip().lower()) in fields:
            raise ValueError(f"{reprlib.repr(name)} is given twice")
        fields[name] = value
    if missing := [name for name in _FIELDS if fields.get(name) is None]:
        raise ValueError(f"no {' or '.join(missing)}")
    server, time, kind = (fields[name] for name in _FIELDS)
    if type(server) not in (str, int) or not str(server).strip():
        raise ValueError(f"node_id is {reprlib.repr(server)}; give a name or a whole number")
    starts = _STARTS.get(kind.strip().lower()) if isinstance(kind, str) else None
    if starts is None:
        raise ValueError(f"event_type is {reprlib.repr(kind)}; use {' or '.join(_STARTS)}")
    return FaultEvent(str(server).strip().lower(), _day(time), starts, _cause(fields.get("fault_type")))


def _day(time: Any) -> float:
    with suppress(ValueError, OverflowError):
        if type(time) in (int, float, str) and 0 <= float(time) <= MAX_DAYS:
            return float(time)
    raise ValueError(f"event_time is {reprlib.repr(time)}; give days since the trace began, from 0 to {MAX_DAYS}")


def _cause(fault_type: Any) -> str:
    parts = fault_type if isinstance(fault_type, _Object) else [fault_type]
    return " ".join(sorted(str(part).lower() for part in parts))


def _pair(events: list[FaultEvent]) -> FaultTrace:
    """Match each end with an open start on its server. The sort is stable, so a fault of no length stays whole."""
    counts = dict.fromkeys(_ODDITIES, 0)
    counts["out_of_order"] = sum(later.day < earlier.day for earlier, later in pairwise(events))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(event.server for event in events))}
    open_since: defaultdict[str, list[float]] = defaultdict(list)
    open_causes: Counter[tuple[str, str]] = Counter()
    seen, faults = set(), []
    for event in sorted(events, key=lambda event: event.day):
        since, cause = open_since[event.server], (event.server, event.cause)
        # Two faults of one cause may end at once, so an equal end is a repeat only when it has nothing to close.
        if event in seen and (event.starts or open_causes[cause] <= 0):
            counts["repeated"] += 1
        elif event.starts:
            counts["overlapping"] += bool(since)
            since.append(event.day)
            open_causes[cause] += 1
        elif since:
            first = since.pop()
            counts["zero_length"] += first == event.day
            faults.append((numbers[event.server], first, event.day))
            open_causes[cause] -= 1
        else:
            counts["unmatched_ends"] += 1
        seen.add(event)
    days = max(event.day for event in events)
    unended = [(numbers[server], first, days) for server, since in open_since.items() for first in since]
    counts["unmatched_starts"] = len(unended)
    return FaultTrace(faults + unended, len(numbers), days, {"events": len(events)} | counts)

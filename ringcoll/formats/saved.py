"""The saved form of a schedule: versioned JSON, with one step a line."""

import json
import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

from ringcoll.formats.limits import (
    MAX_CHUNKS,
    MAX_DENOMINATOR,
    MAX_RANKS,
    MAX_STEPS,
    UnreadableSchedule,
    check_limit,
    printable,
)
from ringcoll.schedule import Peer, Schedule, Span
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.schedule.program import Step
from ringcoll.schedule.spans import DATA, Range
from ringcoll.topology.graph import Path

FORMAT = "ringcoll-schedule"
VERSION = 2  # which adds paths. A schedule with none is written as version 1

# Each field's default, whose type is the field's type. A type alone marks a field that must be given.
_HEADER = {"format": str, "version": int, "name": str, "collective": str, "root": 0, "pipelined": False, "ranks": list}
_STEP = {"reads": list, "writes": list, "lane": 0}
_TYPE_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list"}
_PEER = re.compile(r"rank ([0-9]{1,9})(?: channel (-?[0-9]{1,9}))?")
_SPAN = re.compile(r"(?:data|scratch ([1-9][0-9]{0,8}))((?: .*)?)")
_RANGE = re.compile(r"([0-9]{1,40})(?:/([0-9]{1,40}))?:([0-9]{1,40})(?:/([0-9]{1,40}))?")


def encode(schedule: Schedule) -> str:
    spell = cache(_spell)

    def line(step: Step) -> str:
        fields = {"lane": int(step.lane), "reads": [*map(spell, step.reads)], "writes": [*map(spell, step.writes)]}
        return f"\n      {json.dumps(fields)}"

    values = (
        FORMAT,
        VERSION if schedule.paths else 1,
        schedule.name,
        schedule.collective,
        int(schedule.root),
        schedule.pipelined,
    )
    header = "".join(f'  "{key}": {json.dumps(value)},\n' for key, value in zip(_HEADER, values))
    ranks = ",\n".join(f"    [{','.join(map(line, steps))}\n    ]" for steps in schedule.programs)
    paths: list[dict[str, Path]] = [{} for _ in schedule.programs]
    for (rank, peer), path in schedule.paths.items():
        paths[rank][spell(peer)] = path
    chosen = ',\n  "paths": [\n    ' + ",\n    ".join(map(json.dumps, paths)) + "\n  ]" if schedule.paths else ""
    return f'{{\n{header}  "ranks": [\n{ranks}\n  ]{chosen}\n}}\n'


def _spell(operand: Span | Peer) -> str:
    if isinstance(operand, Peer):
        return f"rank {operand.rank}" + (f" channel {operand.channel}" if operand.channel else "")
    buffer = "data" if operand.buffer == DATA else f"scratch {operand.buffer}"
    return " ".join([buffer, *(f"{start}:{stop}" for start, stop in operand.ranges)])


def decode(path: str, text: str) -> Schedule:
    """The schedule as written, not yet verified."""
    try:
        header = _header(json.loads(text, object_pairs_hook=_object))
    except json.JSONDecodeError as error:
        raise UnreadableSchedule(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise UnreadableSchedule(f"{path}: the JSON is nested too deeply to be a schedule") from None
    except ValueError as error:
        raise UnreadableSchedule(f"{path}: {error}") from None
    check_limit(path, len(header["ranks"]), MAX_RANKS, "ranks")
    check_limit(path, sum(map(len, header["ranks"])), MAX_STEPS, "steps")
    operand = _operand_reader()
    programs = tuple(
        tuple(_step(f"{path}: rank {rank}, step {number}", item, operand) for number, item in enumerate(steps))
        for rank, steps in enumerate(header["ranks"])
    )
    name, paths = printable(header["name"]), _paths(path, header.get("paths", []), operand)
    return Schedule(name, header["collective"], programs, header["root"], header["pipelined"], paths)


def _paths(place: str, items: list[Any], operand: Callable[[str], Span | Peer]) -> dict[tuple[int, Peer], Path]:
    paths = {}
    for rank, item in enumerate(items):
        for text, links in item.items() if isinstance(item, dict) else [("", None)]:
            peer = operand(text) if _PEER.fullmatch(text) else None
            if not (isinstance(peer, Peer) and isinstance(links, list) and all(type(link) is int for link in links)):
                raise UnreadableSchedule(f'{place}: the paths of rank {rank} must be like {{"rank 3": [0, 5]}}')
            paths[rank, peer] = tuple(links)
    return paths


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key.lower() in found:
            raise ValueError(f"an object has {printable(key)!r} twice")
        found[key.lower()] = value
    return found


def _fields(item: object, expected: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(item, dict):
        raise ValueError(f"expected an object with {', '.join(expected)}")
    for key in item:
        if key not in expected:
            raise ValueError(f"the field {printable(key)!r} is unknown; use {', '.join(expected)}")
    for key, default in expected.items():
        kind = default if isinstance(default, type) else type(default)
        if type(item.setdefault(key, default)) is not kind:
            problem = "is missing; it " if item[key] is default else ""
            raise ValueError(f'"{key}" {problem}must be {_TYPE_NAMES[kind]}')
    return item


def _header(document: dict[str, Any]) -> dict[str, Any]:
    if str(document.get("format")).lower() != FORMAT:
        raise ValueError(f'not a saved schedule, which has "format": "{FORMAT}"')
    if type(document.get("version")) is int and not 1 <= document["version"] <= VERSION:
        raise ValueError(f"the file has version {document['version']}; this ringcoll reads 1 to {VERSION}")
    header = _fields(document, _HEADER | ({"paths": []} if document.get("version") == 2 else {}))
    name = header["collective"] = header["collective"].lower()
    if name not in COLLECTIVES:
        raise ValueError(f"the collective {printable(name)!r} is unknown; use one of {', '.join(COLLECTIVES)}")
    if not header["ranks"] or not all(isinstance(steps, list) for steps in header["ranks"]):
        raise ValueError('"ranks" must hold one list of steps for each rank')
    if not 0 <= header["root"] < len(header["ranks"]):
        raise ValueError(f"root {header['root']} is not a rank; there are {len(header['ranks'])}")
    return header


def _step(place: str, item: object, operand: Callable[[str], Span | Peer]) -> Step:
    try:
        fields = _fields(item, _STEP)
        if not all(isinstance(text, str) for text in fields["reads"] + fields["writes"]):
            raise ValueError('reads and writes must be strings such as "data 0:1/4" or "rank 3"')
        if not 0 <= fields["lane"] < MAX_STEPS:
            raise ValueError(f'"lane" must be from 0 to {MAX_STEPS - 1:,}')
        return Step(tuple(map(operand, fields["reads"])), tuple(map(operand, fields["writes"])), fields["lane"])
    except ValueError as error:
        raise UnreadableSchedule(f"{place}: {error}") from None


def _operand_reader() -> Callable[[str], Span | Peer]:
    """Equal text gives the same span, so that each is parsed and laid out once."""
    points: set[Fraction] = set()

    @cache
    def part(text: str) -> Range:
        points.update(found := _range(text))
        if len(points) > MAX_CHUNKS + 1:
            raise ValueError(f"passes the limit of {MAX_CHUNKS:,} chunks")
        return found

    @cache
    def operand(text: str) -> Span | Peer:
        words = " ".join(text.lower().split())
        if peer := _PEER.fullmatch(words):
            return Peer(int(peer[1]), int(peer[2] or 0))
        if (span := _SPAN.fullmatch(words)) and span[2]:
            return Span(int(span[1] or DATA), tuple(map(part, span[2].split())))
        raise ValueError(f'{printable(text)!r} is not like "data 0:1/4", "scratch 1 0:1" or "rank 3 channel 1"')

    return operand


def _range(text: str) -> Range:
    if found := _RANGE.fullmatch(text):
        low, below_low, high, below_high = map(int, found.groups("1"))
        if max(below_low, below_high) > MAX_DENOMINATOR:
            raise ValueError(f"{text} passes the limit of {MAX_DENOMINATOR:,} for a denominator")
        if below_low and below_high and Fraction(low, below_low) < Fraction(high, below_high) <= 1:
            return Fraction(low, below_low), Fraction(high, below_high)
    raise ValueError(f"{printable(text)!r} is not a range; write rising fractions from 0 to 1, such as 1/4:1/2")

"""What `ringcoll.run` says at the end: every collective of every communicator, over all ranks."""

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from ringcoll.dropin import tallies
from ringcoll.dropin.comms import Scope
from ringcoll.errors import name_ranks, notice
from ringcoll.kernels.layouts.shared import UNUSED_TAG
from ringcoll.runtime.team.bootstrap import pause
from ringcoll.runtime.team.mpi import MPI
from ringcoll.text.units import format_size

FORMAT_VERSION = 1
_TAG = UNUSED_TAG + 1
_PATIENCE_SECONDS = 10.0  # the ranks of a coupled job's other program never report

RankSets = list[tuple[str, tuple[int, ...], int, list[tallies.Line]]]
Reports = dict[int, RankSets]


def _rank_sets(text: str) -> RankSets:
    return [
        (name, tuple(ranks), count, [tallies.Line(*line) for line in lines])
        for name, ranks, count, lines in json.loads(text)
    ]


def _collect(scope: Scope) -> Reports:
    """On rank 0, and elsewhere nothing. They travel as JSON: this late, pickle can no longer find a class."""
    world, start = MPI.COMM_WORLD, time.monotonic()
    own = [(each.name, each.ranks, each.count, each.tallies.lines()) for each in scope.rank_sets.values()]
    if world.rank:
        request = world.Isend(json.dumps(own).encode(), 0, _TAG)
        while not request.Test() and time.monotonic() - start < _PATIENCE_SECONDS:
            pause(start)
        return {}
    reports, status = {0: own}, MPI.Status()
    while len(reports) < world.size and time.monotonic() - start < _PATIENCE_SECONDS:
        if message := world.Improbe(MPI.ANY_SOURCE, _TAG, status):
            message.Recv(text := bytearray(status.Get_count()))
            reports[status.source], start = _rank_sets(text.decode()), time.monotonic()
        else:
            pause(start)
    return reports


def _merge(reports: Reports) -> list[dict[str, Any]]:
    """A call counts once, however many ranks made it. Bytes are all ranks' together, and time is the slowest one's."""
    made: dict[tuple[str, tuple[int, ...]], int] = {}
    lines: dict[Any, dict[tuple[str, str], list[tallies.Line]]] = defaultdict(lambda: defaultdict(list))
    for name, ranks, count, own in (rank_set for rank_sets in reports.values() for rank_set in rank_sets):
        made[name, ranks] = max(made.get((name, ranks), 0), count)
        for line in own:
            lines[name, ranks][line.method, line.reason].append(line)
    return [
        {
            "name": name,
            "ranks": ranks,
            "count": made[name, ranks],
            "collectives": [_total(each) for _, each in sorted(found.items())],
        }
        for (name, ranks), found in sorted(lines.items())
    ]


def _total(lines: list[tallies.Line]) -> dict[str, Any]:
    return {
        "method": lines[0].method,
        "fell_through": lines[0].reason or None,
        "calls": max(line.calls for line in lines),
        "bytes": sum(line.bytes for line in lines),
        "seconds": max(line.seconds for line in lines),
    }


def _text(document: dict[str, Any]) -> str:
    text = [f"{document['accelerated']} calls accelerated, {document['fell_through']} fell through to MPI"]
    for each in document["communicators"]:
        several = f" ({each['count']} of them)" if each["count"] > 1 else ""
        text.append(f"{each['name']} of {name_ranks(rank for rank in each['ranks'] if rank >= 0)}{several}")
        for row in each["collectives"]:
            path = f"fell through: {row['fell_through']}" if row["fell_through"] else "accelerated"
            amounts = f"{format_size(row['bytes']):>12}{row['seconds']:>10.3f} s"
            text.append(f"  {row['method']:<22}{row['calls']:>10} calls{amounts}  {path}")
    if document["silent_ranks"]:
        text.append(f"no report came from {name_ranks(document['silent_ranks'])}")
    return "\n".join(text)


def report(scope: Scope, prints: bool, path: Path | None) -> None:
    """All ranks that run under `ringcoll.run` call this, and rank 0 speaks."""
    if reports := _collect(scope):
        communicators = _merge(reports)
        rows = [row for each in communicators for row in each["collectives"]]
        document = {
            "version": FORMAT_VERSION,
            "ranks": MPI.COMM_WORLD.size,
            "silent_ranks": [rank for rank in range(MPI.COMM_WORLD.size) if rank not in reports],
            "accelerated": sum(row["calls"] for row in rows if not row["fell_through"]),
            "fell_through": sum(row["calls"] for row in rows if row["fell_through"]),
            "communicators": communicators,
        }
        if prints:
            notice(_text(document))
        if path:
            path.write_text(json.dumps(document, indent=1) + "\n")

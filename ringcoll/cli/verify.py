"""`ringcoll verify`."""

import argparse
import json

from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.errors import ScheduleError
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.topology.specs import parse_spec
from ringcoll.verify import prove


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algorithm", required=True)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--ranks", type=int, metavar="N")
    where.add_argument("--topology", metavar="SPEC")
    parser.add_argument("--collective", choices=list(COLLECTIVES), default="all_reduce")
    parser.add_argument("--json", action="store_true", help="print JSON alone")


def run(options: argparse.Namespace) -> int:
    if options.ranks is not None and options.ranks < 1:
        raise ValueError(f"--ranks must be at least 1, not {options.ranks}")
    topology = parse_spec(options.topology or f"switch:{options.ranks}")
    schedule = schedule_for(options.algorithm, options.collective, topology)
    try:
        flow = prove(schedule).flow
    except ScheduleError as error:
        print(json.dumps({"ok": False, "error": str(error)}) if options.json else f"FAILED {error}")
        return 1
    counts = {
        "ranks": schedule.size,
        "chunks": flow.grid.chunks,
        "steps": len(flow.steps),
        "messages": len(flow.sender),
    }
    if options.json:
        print(json.dumps({"ok": True, "algorithm": schedule.name, "collective": schedule.collective, **counts}))
    else:
        print(f"OK {schedule.name} {schedule.collective}: " + ", ".join(f"{n:,} {what}" for what, n in counts.items()))
        print("It gives the right result, always finishes, has no race, and gives every rank the same bits.")
    return 0

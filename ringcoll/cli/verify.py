"""`ringcoll verify`."""

import argparse
import json

from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.cli.arguments import add_collective, add_json, positive
from ringcoll.errors import ScheduleError
from ringcoll.topology.mapper import load_topology
from ringcoll.verify import prove


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algorithm", required=True)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--ranks", type=positive, metavar="N")
    where.add_argument("--topology", metavar="SPEC")
    add_collective(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    topology = load_topology(options.topology or f"switch:{options.ranks}")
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

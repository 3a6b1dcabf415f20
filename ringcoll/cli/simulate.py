"""`ringcoll simulate`."""

import argparse
import json
from typing import Any

from ringcoll.algorithms.catalogue import Choice, applicable, schedule_for
from ringcoll.cli.arguments import add_collective, add_json, add_root, call_of, positive, resolve_algorithms, size
from ringcoll.errors import ScheduleError, notice
from ringcoll.kernels.operations import HALVES, TYPES
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.selection import fastest_on_fabric
from ringcoll.simulate import Simulator, lower_bound
from ringcoll.tables import microseconds, print_table
from ringcoll.topology import Topology
from ringcoll.topology.mapper import load_topology
from ringcoll.units import format_size
from ringcoll.verify import prove


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--topology", required=True, metavar="SPEC", help="a spec such as mesh:4x4, or a TOML file")
    add_collective(parser)
    add_root(parser)
    parser.add_argument("--algorithm", metavar="A,B", help="names, files or file.py:function (default: all that apply)")
    parser.add_argument("--bytes", required=True, type=size, metavar="SIZE", help="the whole buffer, such as 64M")
    parser.add_argument("--chunks", type=positive, metavar="K", help="chunks a rank, where the algorithm has a choice")
    parser.add_argument("--datatype", choices=TYPES, default="float32", metavar="TYPE", help="16-bit sums are wider")
    add_json(parser)


def _result(name: str, algorithm: Choice, topology: Topology, options: argparse.Namespace) -> dict[str, Any]:
    collective, size_bytes = options.collective, options.bytes
    ran = fastest_on_fabric(collective, topology, size_bytes, options.root) if name == "auto" else name
    schedule = schedule_for(ran if name == "auto" else algorithm, collective, topology, options.root, options.chunks)
    if callable(algorithm):
        prove(schedule)
    simulator = Simulator(schedule, topology, options.datatype in HALVES and COLLECTIVES[collective].reduces)
    prediction = simulator.predict(size_bytes)
    return {
        "algorithm": name,
        "bytes": size_bytes,
        "seconds": prediction.seconds,
        "bound_seconds": lower_bound(collective, topology, size_bytes, options.root),
        "steps": round(max(simulator.rounds(), default=0)),
        "slices": prediction.slices,
        "ran": ran,
    }


def run(options: argparse.Namespace) -> int:
    topology = load_topology(options.topology)
    named = resolve_algorithms(options.algorithm) if options.algorithm else {}
    options.collective, options.root = call_of(options, named.values(), topology.size)
    results = []
    for name in named or applicable(options.collective, topology):
        try:
            results.append(_result(name, named.get(name, name), topology, options))
        except ScheduleError as error:
            if named:
                raise
            notice(f"left out: {error}")
    if options.json:
        print(json.dumps({"results": results}))
        return 0
    print(f"Simulated {options.collective} of {format_size(options.bytes)} on {topology.spec}\n")
    rows = [
        (
            row["algorithm"] + f" ({row['ran']})" * (row["algorithm"] == "auto"),
            microseconds(row["seconds"]),
            microseconds(row["bound_seconds"]),
            f"{row['bytes'] / row['seconds'] / 1e9:.1f}" if row["seconds"] else "-",
            row["steps"],
            row["slices"],
        )
        for row in results
    ]
    print_table(("algorithm", "time (us)", "bound (us)", "algbw (GB/s)", "steps", "slices"), rows)
    return 0

"""`ringcoll simulate`."""

import argparse
import json
from pathlib import Path
from typing import Any

from ringcoll.algorithms.catalogue import Choice, applicable, schedule_for
from ringcoll.cli.arguments import add_collective, add_json, add_root, call_of, positive, resolve_algorithms, size
from ringcoll.draw.plots import Curve, Panel, check_plot_path, save_bandwidth_plot
from ringcoll.errors import ScheduleError, notice
from ringcoll.kernels.operations import HALVES, TYPES
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.schedule.verify import prove
from ringcoll.selection.fabric import fastest_on_fabric
from ringcoll.simulate import Simulator, lower_bound
from ringcoll.text.tables import microseconds, print_table
from ringcoll.text.units import format_size
from ringcoll.topology import Topology
from ringcoll.topology.loading import load_topology

_SWEEP = 10  # sizes in a plot, each a quarter of the next


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--topology", required=True, metavar="SPEC", help="a spec such as mesh:4x4, or a TOML file")
    add_collective(parser)
    add_root(parser)
    parser.add_argument("--algorithm", metavar="A,B", help="names, files or file.py:function (default: all that apply)")
    parser.add_argument("--bytes", required=True, type=size, metavar="SIZE", help="the whole buffer, such as 64M")
    parser.add_argument("--chunks", type=positive, metavar="K", help="chunks a rank, where the algorithm has a choice")
    parser.add_argument("--datatype", choices=TYPES, default="float32", metavar="TYPE", help="16-bit sums are wider")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also plot bandwidth against sizes up to --bytes")
    add_json(parser)


def _simulator(algorithm: Choice, topology: Topology, options: argparse.Namespace) -> Simulator:
    schedule = schedule_for(algorithm, options.collective, topology, options.root, options.chunks)
    if callable(algorithm):
        prove(schedule)
    return Simulator(schedule, topology, options.datatype in HALVES and COLLECTIVES[options.collective].reduces)


def _sweep(
    name: str, algorithm: Choice, sizes: list[int], topology: Topology, options: argparse.Namespace
) -> list[dict[str, Any]]:
    """One algorithm's result at each size."""
    results, built = [], None
    for size_bytes in sizes:
        ran = fastest_on_fabric(options.collective, topology, size_bytes, options.root) if name == "auto" else name
        if ran != built:
            built, simulator = ran, _simulator(ran if name == "auto" else algorithm, topology, options)
            steps = round(max(simulator.rounds(), default=0))
        prediction = simulator.predict(size_bytes)
        results.append(
            {
                "algorithm": name,
                "bytes": size_bytes,
                "seconds": prediction.seconds,
                "bound_seconds": lower_bound(options.collective, topology, size_bytes, options.root),
                "steps": steps,
                "slices": prediction.slices,
                "ran": ran,
            }
        )
    return results


def _plot(path: Path, title: str, sweeps: list[list[dict[str, Any]]]) -> None:
    curves = [Curve(rows[0]["algorithm"], {row["bytes"]: row["seconds"] for row in rows}) for rows in sweeps]
    bound = Curve("bound", {row["bytes"]: row["bound_seconds"] for rows in sweeps for row in rows})
    save_bandwidth_plot(path, "simulated", [Panel(title, [*curves, bound])])


def run(options: argparse.Namespace) -> int:
    sizes = [options.bytes]
    if options.plot:
        check_plot_path(options.plot)
        sizes += filter(None, (options.bytes // 4**power for power in range(1, _SWEEP)))
    topology = load_topology(options.topology)
    named = resolve_algorithms(options.algorithm) if options.algorithm else {}
    options.collective, options.root = call_of(options, named.values(), topology.size)
    sweeps = []
    for name in named or applicable(options.collective, topology):
        try:
            sweeps.append(_sweep(name, named.get(name, name), sizes, topology, options))
        except ScheduleError as error:
            if named:
                raise
            notice(f"left out: {error}")
    if options.plot:
        _plot(options.plot, f"{options.collective} on {topology.spec}", sweeps)
    results = [rows[0] for rows in sweeps]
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

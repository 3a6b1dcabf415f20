"""`ringcoll faults`."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ringcoll.cli.arguments import add_json, at_least, positive
from ringcoll.draw.plots import check_plot_path
from ringcoll.draw.waste import save_waste_plot
from ringcoll.errors import notice
from ringcoll.faults.designs import FORMS, parse_design
from ringcoll.faults.history import MAX_DAYS, read_trace
from ringcoll.faults.replay import Replay, replay
from ringcoll.faults.sources import PUBLIC_GPUS_PER_SERVER, PUBLIC_SERVERS, Placer, generate
from ringcoll.faults.timeline import Cluster, Faults
from ringcoll.text.tables import print_table

_DESIGNS = ["khop:k=3", "khop:k=2", "big-switch"]
_DAYS, _REPAIR_DAYS = 100.0, 5.0
_TREATMENT = {
    "repeated": "repeated events, each taken once",
    "unmatched_starts": "unmatched starts, each lasting until the trace ends",
    "unmatched_ends": "unmatched ends, left out",
    "out_of_order": "events out of order, sorted by time",
}


class _Source(NamedTuple):
    draw: Callable[[np.random.Generator], Faults]
    title: str
    notes: list[str]
    facts: dict[str, Any]


def fraction(text: str) -> float:
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1, such as 0.05 or 5%")
    return value


def days(text: str) -> float:
    if not 1e-6 <= float(text) <= MAX_DAYS:
        raise argparse.ArgumentTypeError(f"must be from 0.000001 to {MAX_DAYS}")
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("trace", nargs="?", metavar="TRACE", help="a JSON list of fault events; without one, give --rate")
    add("--nodes", required=True, type=positive, metavar="N")
    add("--gpus-per-node", required=True, type=positive, metavar="R")
    add("--tp", required=True, type=positive, metavar="T", help="GPUs in a tensor-parallel group")
    add("--design", nargs="+", action="extend", metavar="D", help=f"like {FORMS}; default: {' '.join(_DESIGNS)}")
    add("--seed", type=at_least(0), default=0, help="the first seed; default 0")
    add("--seeds", type=positive, default=20, metavar="K", help="seeds to average over; default 20")
    add("--plot", type=Path, metavar="FILE")
    add_json(parser)
    add = parser.add_argument_group("with a trace").add_argument
    add("--trace-servers", type=positive, metavar="N", help=f"with those that never fail; default {PUBLIC_SERVERS}")
    add("--trace-gpus", type=positive, metavar="G", help=f"GPUs in a traced server; default {PUBLIC_GPUS_PER_SERVER}")
    add("--hit", type=fraction, metavar="P", help="the chance that a server's fault hits each node cut from it")
    add = parser.add_argument_group("without a trace").add_argument
    add("--rate", type=fraction, metavar="F", help="the share of the time that a node is dead, such as 5%%")
    add("--days", type=days, help=f"days to simulate; default {_DAYS:g}")
    add("--repair-days", type=days, metavar="DAYS", help=f"a fault's mean length; default {_REPAIR_DAYS:g}")


def _refuse(options: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} {reason}")


def _traced(options: argparse.Namespace, cluster: Cluster) -> _Source:
    _refuse(options, ("rate", "days", "repair_days"), "is for generated faults; leave out either it or the trace")
    trace = read_trace(options.trace)
    servers, gpus = options.trace_servers or PUBLIC_SERVERS, options.trace_gpus or PUBLIC_GPUS_PER_SERVER
    placer = Placer(trace, cluster, servers, gpus, options.hit)
    if not (options.trace_servers and options.trace_gpus) and (servers, gpus) != (cluster.nodes, cluster.gpus_per_node):
        notice(
            f"taking the trace to cover {servers} servers of {gpus} GPUs; if not, give --trace-servers, --trace-gpus"
        )
    for name, treatment in _TREATMENT.items():
        if trace.counts[name]:
            notice(f"{options.trace}: {treatment}: {trace.counts[name]}")
    notes = [
        f"Trace: {trace.days:.4g} days, {servers} servers of {gpus} GPUs, of which {trace.servers_named} are named",
        "Counts: " + ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in trace.counts.items()),
    ]
    if placer.hit < 1:
        notes.append(f"A server's fault hits each of its parts with probability {placer.hit:.4f}")
    if placer.copies > 1:
        notes.append(f"The cluster takes {placer.copies} copies of the trace, turned in time")
    facts = {
        "days": trace.days,
        "servers": servers,
        "gpus_per_server": gpus,
        "hit": placer.hit,
        "copies": placer.copies,
    }
    return _Source(placer.place, f"Replayed {Path(options.trace).name}", notes, {"trace": facts | trace.counts})


def _generated(options: argparse.Namespace, cluster: Cluster) -> _Source:
    if options.rate is None or options.rate == 1:
        raise ValueError("give a trace, or generate faults with a --rate below 1, such as --rate 5%")
    _refuse(options, ("trace_servers", "trace_gpus", "hit"), "needs a trace")
    rate, length, repair = options.rate, options.days or _DAYS, options.repair_days or _REPAIR_DAYS
    return _Source(
        partial(generate, cluster.nodes, rate, length, repair),
        f"Simulated {100 * rate:g}% faults",
        [f"Generated: {length:g} days, with repairs that take {repair:g} days on average"],
        {"generated": {"rate": rate, "days": length, "repair_days": repair}},
    )


def _print(done: Replay) -> None:
    print(f"Faulty share: mean {done.faulty_mean:.3%}, maximum {done.faulty_max:.2%}\n")
    rows = [
        (
            row.design,
            f"{row.waste_mean:.3%}",
            f"{row.waste_p99:.3%}",
            "-" if row.waste_mean_sd is None else f"{row.waste_mean_sd:.3%}",
            f"{row.waste_mean_min:.3%}",
            f"{row.waste_mean_max:.3%}",
        )
        for row in done.results
    ]
    print_table(("design", "mean waste", "99th percentile", "sd over seeds", "lowest seed", "highest seed"), rows)


def run(options: argparse.Namespace) -> int:
    if options.plot:
        check_plot_path(options.plot)
    cluster = Cluster(options.nodes, options.gpus_per_node, options.tp)
    designs = [parse_design(name) for names in options.design or _DESIGNS for name in names.split(",")]
    source = (_generated if options.trace is None else _traced)(options, cluster)
    done = replay(source.draw, cluster, designs, range(options.seed, options.seed + options.seeds))
    title = f"{source.title} on {cluster.nodes} nodes of {cluster.gpus_per_node} GPUs, in groups of {cluster.tp}"
    if options.json:
        figures = {"faulty_mean": done.faulty_mean, "faulty_max": done.faulty_max}
        results = {"results": [row._asdict() for row in done.results], "seed": options.seed, "seeds": options.seeds}
        print(json.dumps(figures | results | source.facts))
    else:
        print(title, *source.notes, f"Seeds: {options.seeds}, from {options.seed}", sep="\n")
        _print(done)
    if options.plot:
        save_waste_plot(options.plot, title, cluster, designs, done)
    return 0

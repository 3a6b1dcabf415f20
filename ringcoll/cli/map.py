"""`ringcoll map`."""

import argparse
import json
import os
import socket

from ringcoll.cli.arguments import add_json
from ringcoll.tables import print_table
from ringcoll.topology.mapper import load_topology


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--topology",
        default=os.environ.get("RINGCOLL_TOPOLOGY", "").strip() or "host",
        metavar="SPEC",
        help="a spec such as mesh:4x4, or a TOML file; default: RINGCOLL_TOPOLOGY, or this host with a rank a core",
    )
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    host = socket.gethostname()
    discovered = options.topology.partition(",")[0].strip().lower() == "host"
    topology = load_topology(options.topology, [host] * len(os.sched_getaffinity(0)) if discovered else None)
    placed = list(enumerate(zip(topology.nodes, topology.domains)))
    if options.json:
        ranks = [
            {"rank": rank, "host": host, "device": device, "domain": domains[0] if domains else 0, "domains": domains}
            for rank, (device, domains) in placed
        ]
        print(json.dumps({"ranks": ranks, "groups": [topology.ring]}))
        return 0
    print(f"Ranks on {topology.spec}\n")
    rows = [(rank, host, device, "/".join(map(str, domains)) or "-") for rank, (device, domains) in placed]
    print_table(("rank", "host", "device", "domain"), rows, left=4)
    print("\nRing:", *topology.ring)
    return 0

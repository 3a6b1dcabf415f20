"""`ringcoll draw`."""

import argparse
from pathlib import Path

from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.cli.arguments import add_collective, add_root, call_of, positive, resolve_algorithm, size
from ringcoll.draw.page import to_page
from ringcoll.draw.plots import check_output_path, require_matplotlib
from ringcoll.draw.scene import make_scene
from ringcoll.draw.svg import to_svg
from ringcoll.schedule.verify import prove
from ringcoll.selection.fabric import fastest_on_fabric
from ringcoll.simulate import Simulator
from ringcoll.topology import Topology
from ringcoll.topology.loading import load_topology

# Beyond these, nobody could read the result.
_MAX_RANKS = 256
_MAX_PAGE_RANKS = 64
_MAX_NODES = 512
_MAX_LINKS = 4096


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--topology", required=True, metavar="SPEC", help="a spec such as mesh:4x4, or a TOML file")
    add("--algorithm", metavar="A", help="a name, file or file.py:function (default: none, or auto for a page)")
    add_collective(parser)
    add_root(parser)
    add("--chunks", type=positive, metavar="K", help="chunks a rank, where the algorithm has a choice")
    add("--bytes", type=size, default="16M", metavar="SIZE", help="the buffer that auto chooses for (default 16M)")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=".svg, .png, or .html to step through it")


def _check_size(topology: Topology, page: bool) -> None:
    optical = topology.optical
    for count, limit, what in (
        (topology.size, _MAX_PAGE_RANKS if page else _MAX_RANKS, "ranks"),
        (optical.nodes * optical.per_node if optical else len(topology.nodes), _MAX_NODES, "devices and switches"),
        (len(topology.links), _MAX_LINKS, "links"),
    ):
        if count > limit:
            kind = "page" if page else "picture"
            raise ValueError(f"{count:,} {what} pass a {kind}'s limit of {limit:,}; draw a smaller fabric of this kind")


def _simulator(options: argparse.Namespace, topology: Topology) -> Simulator:
    algorithm = resolve_algorithm(options.algorithm or "auto")
    collective, root = call_of(options, [algorithm], topology.size)
    if algorithm == "auto":
        algorithm = fastest_on_fabric(collective, topology, options.bytes, root)
    schedule = schedule_for(algorithm, collective, topology, root, options.chunks)
    if callable(algorithm):
        prove(schedule)
    return Simulator(schedule, topology)


def run(options: argparse.Namespace) -> int:
    path, suffix = options.output, options.output.suffix.lower()
    check_output_path(path, (".svg", ".png", ".html"))
    if suffix == ".png":
        require_matplotlib()
    topology = load_topology(options.topology)
    _check_size(topology, suffix == ".html")
    if options.algorithm or options.collective or suffix == ".html":
        simulator = _simulator(options, topology)
        title = f"{simulator.schedule.name} {simulator.schedule.collective} on {topology.spec}"
        scene = make_scene(topology, title, simulator.link_loads())
    else:
        scene = make_scene(topology, topology.spec)
    if suffix == ".png":
        from ringcoll.draw.png import save_png

        save_png(scene, path)
    else:
        path.write_text(to_page(scene, simulator) if suffix == ".html" else to_svg(scene), encoding="utf-8")
    return 0

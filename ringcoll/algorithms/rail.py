"""Rails: siblings reduce pairwise, then each die rings its share with the same die of the other packages."""

from functools import lru_cache

from ringcoll.algorithms import ring
from ringcoll.schedule import Group, Program, Span, join
from ringcoll.topology import Topology

PIPELINED = {"all_reduce"}


@lru_cache(maxsize=2)
def _packages(topology: Topology, ranks: tuple[int, ...]) -> list[list[int]]:
    return topology.by_domain(ranks, max(len(topology.domains[0]) - 1, 0))


def unmet(collective: str, topology: Topology) -> str | None:
    sizes = [len(package) for package in _packages(topology, topology.ring)]
    if len(sizes) < 2 or sizes[0] < 2 or len(set(sizes)) > 1:
        return "needs several packages or domains of one size, such as dies:8x2"
    return None


def all_reduce(program: Program, group: Group, data: Span) -> None:
    """The three phases are lanes, so the die links and the ports work at once on successive slices."""
    packages = _packages(program.topology, group.ranks)
    siblings = group.subgroup(next(package for package in packages if program.rank in package))
    place = program.topology.in_device_order(siblings.ranks).index
    rail = group.subgroup(program.topology.in_device_order(package)[place(program.rank)] for package in packages)
    shares = join(data.split(siblings.size)[place(rank)] for rank in siblings.ranks)
    ring.reduce_scatter(program.lane(), siblings, shares)
    ring.all_reduce(program.lane(), rail, data.split(siblings.size)[place(program.rank)])
    ring.all_gather(program.lane(), siblings.on_channel(group.channel + 1), shares)

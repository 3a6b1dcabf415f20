"""Grows a spanning tree along the least loaded links, among other trees.

A resource's price is a high power of its load. Only sums and products are taken, which round alike on every
processor, so all ranks grow the same trees.
"""

from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.graphs.tables import NOTHING, Graph, Growth

_DEPTH_SCALE = 4  # a hop this deep costs double; smaller gives shallower trees, and less even loads
_NEVER = 1e300


@compiled
def _eighth_power(load: float) -> float:
    """A higher power looks more at the busiest link alone, and less at those about to be."""
    fourth = load * load * (load * load)
    return fourth * fourth


@compiled
def _use(growth: Growth, resource: int, change: int) -> None:
    uses = growth.uses[resource] = growth.uses[resource] + change
    unit = growth.unit_seconds[resource]
    growth.prices[resource] = _eighth_power((uses + 1) * unit) - _eighth_power(uses * unit)


@compiled
def _charge(graph: Graph, growth: Growth, number: int, change: int) -> None:
    _use(growth, number, change)
    for place in range(graph.links[number].first_port, graph.links[number].end_port):
        _use(growth, graph.ports[place], change)


@compiled
def _cheapest_device(graph: Graph, growth: Growth) -> int:
    """Bellman and Ford's search from all the tree's devices, through switches only."""
    for node in range(graph.node_count):
        shoot = growth.shoots[node]
        shoot.price, shoot.parent = _NEVER if shoot.depth < 0 else 0.0, node
    best, is_settled = NOTHING, False
    while not is_settled:
        is_settled = True
        for number in range(graph.link_count):
            link = graph.links[number]
            start, end = (link.target, link.source) if growth.backwards else (link.source, link.target)
            here, there = growth.shoots[start], growth.shoots[end]
            if here.price >= there.price or link.rate == 0 or (start < graph.device_count and here.depth < 0):
                continue
            price = growth.prices[number]
            for place in range(link.first_port, link.end_port):
                price += growth.prices[graph.ports[place]]
            price = here.price + price * (_DEPTH_SCALE + growth.shoots[here.parent].depth)
            if price < there.price:
                there.price, there.entered_by, there.parent = price, number, here.parent
                if end >= graph.device_count:
                    is_settled = False
                elif best < 0 or price < growth.shoots[best].price:
                    best = end
    return best


@compiled
def _attach(graph: Graph, growth: Growth, device: int) -> None:
    tree, first, node = growth.tree, growth.length, device
    while growth.shoots[node].depth < 0:
        number = tree[growth.length] = growth.shoots[node].entered_by
        growth.length += 1
        _charge(graph, growth, number, 1)
        node = graph.links[number].target if growth.backwards else graph.links[number].source
    growth.shoots[device].depth = growth.shoots[node].depth + 1
    for offset in range((growth.length - first) // 2):
        mirror = growth.length - 1 - offset
        tree[first + offset], tree[mirror] = tree[mirror], tree[first + offset]


@entry
@compiled
def regrow(graph: Graph, growth: Growth) -> int:
    """Prim's method. Returns the new tree's length."""
    for index in range(growth.length):
        _charge(graph, growth, growth.tree[index], -1)
    for node in range(graph.node_count):
        growth.shoots[node].depth = 0 if node == growth.root else NOTHING
    growth.length = 0
    for _ in range(graph.device_count - 1):
        _attach(graph, growth, _cheapest_device(graph, growth))
    return growth.length

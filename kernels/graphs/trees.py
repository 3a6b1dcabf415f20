"""Grows a spanning tree along the least loaded links, among other trees.

A resource's price is a high power of its load. Only sums and products are taken, which round alike on every
processor, so all ranks grow the same trees.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, doubles, rows, words
from ringcoll.kernels.graphs.routing import graph_at, link_at
from ringcoll.kernels.graphs.tables import NOTHING, Growth, Shoot

growth_at, shoot_at = map(rows, (Growth, Shoot))
_DEPTH_SCALE = 4  # a hop this deep costs double; smaller gives shallower trees, and less even loads
_NEVER = 1e300


@compiled
def _eighth_power(load: float) -> float:
    """A higher power looks more at the busiest link alone, and less at those about to be."""
    fourth = load * load * (load * load)
    return fourth * fourth


@compiled
def _use(growth: Any, resource: int, change: int) -> None:
    uses = words(growth.uses)[resource] = words(growth.uses)[resource] + change
    unit = doubles(growth.unit_seconds)[resource]
    doubles(growth.prices)[resource] = _eighth_power((uses + 1) * unit) - _eighth_power(uses * unit)


@compiled
def _charge(graph: Any, growth: Any, number: int, change: int) -> None:
    _use(growth, number, change)
    for place in range(link_at(graph.links, number).first_port, link_at(graph.links, number).end_port):
        _use(growth, words(graph.ports)[place], change)


@compiled
def _cheapest_device(graph: Any, growth: Any) -> int:
    """Bellman and Ford's search from all the tree's devices, through switches only."""
    for node in range(graph.node_count):
        shoot = shoot_at(growth.shoots, node)
        shoot.price, shoot.parent = _NEVER if shoot.depth < 0 else 0.0, node
    best, is_settled = NOTHING, False
    while not is_settled:
        is_settled = True
        for number in range(graph.link_count):
            link = link_at(graph.links, number)
            start, end = (link.target, link.source) if growth.backwards else (link.source, link.target)
            here, there = shoot_at(growth.shoots, start), shoot_at(growth.shoots, end)
            if here.price >= there.price or link.rate == 0 or (start < graph.device_count and here.depth < 0):
                continue
            price = doubles(growth.prices)[number]
            for place in range(link.first_port, link.end_port):
                price += doubles(growth.prices)[words(graph.ports)[place]]
            price = here.price + price * (_DEPTH_SCALE + shoot_at(growth.shoots, here.parent).depth)
            if price < there.price:
                there.price, there.entered_by, there.parent = price, number, here.parent
                if end >= graph.device_count:
                    is_settled = False
                elif best < 0 or price < shoot_at(growth.shoots, best).price:
                    best = end
    return best


@compiled
def _attach(graph: Any, growth: Any, device: int) -> None:
    tree, first, node = words(growth.tree), growth.length, device
    while shoot_at(growth.shoots, node).depth < 0:
        number = tree[growth.length] = shoot_at(growth.shoots, node).entered_by
        growth.length += 1
        _charge(graph, growth, number, 1)
        node = link_at(graph.links, number).target if growth.backwards else link_at(graph.links, number).source
    shoot_at(growth.shoots, device).depth = shoot_at(growth.shoots, node).depth + 1
    for offset in range((growth.length - first) // 2):
        mirror = growth.length - 1 - offset
        tree[first + offset], tree[mirror] = tree[mirror], tree[first + offset]


def regrow(graph_address: int, growth_address: int) -> int:
    """Prim's method. Returns the new tree's length."""
    graph, growth = graph_at(graph_address, 0), growth_at(growth_address, 0)
    for index in range(growth.length):
        _charge(graph, growth, words(growth.tree)[index], -1)
    for node in range(graph.node_count):
        shoot_at(growth.shoots, node).depth = 0 if node == growth.root else NOTHING
    growth.length = 0
    for _ in range(graph.device_count - 1):
        _attach(graph, growth, _cheapest_device(graph, growth))
    return growth.length

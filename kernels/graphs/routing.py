"""Spreads a message over all its paths. `topology/routes.py` says which those are."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, doubles, ints, rows, words
from ringcoll.kernels.graphs.heaps import entry_at, pop, push
from ringcoll.kernels.graphs.tables import NOTHING, Graph, LinkRow, Routing, Waypoint

graph_at, link_at, routing_at, waypoint_at = map(rows, (Graph, LinkRow, Routing, Waypoint))
_FAR = 1e300


@compiled
def _find_cheapest(graph: Any, routing: Any, target: int) -> None:
    """Dijkstra's search, backwards from the target."""
    for node in range(graph.node_count):
        point = waypoint_at(routing.waypoints, node)
        point.cost, point.hops, point.funnel = _FAR, NOTHING, NOTHING
    point = waypoint_at(routing.waypoints, target)
    point.cost, point.hops, point.relays, point.scope = 0.0, 0, 0, point.depth
    push(routing.heap, 0.0, target)
    while routing.heap.count:
        cost = entry_at(routing.heap.entries, 0).key
        node = pop(routing.heap)
        point = waypoint_at(routing.waypoints, node)
        if cost > point.cost:
            continue
        for index in range(point.first_entering, waypoint_at(routing.waypoints, node + 1).first_entering):
            link = link_at(graph.links, words(routing.entering)[index])
            before, offer = waypoint_at(routing.waypoints, link.source), cost + 1 / link.bundle_rate + routing.hop_cost
            if offer < before.cost:
                before.cost, before.hops, before.scope = offer, point.hops + 1, min(point.scope, before.depth)
                before.relays = point.relays + (link.source < graph.device_count)
                push(routing.heap, offer, link.source)


@compiled
def _leads_on(graph: Any, routing: Any, link: Any) -> bool:
    here, there = waypoint_at(routing.waypoints, link.source), waypoint_at(routing.waypoints, link.target)
    relays = there.relays + (link.source < graph.device_count)
    return here.hops > 0 and there.hops == here.hops - 1 and relays <= here.relays and there.scope >= here.scope


@compiled
def _meeting_point(routing: Any, a: int, b: int) -> int:
    while a != b:
        if waypoint_at(routing.waypoints, a).hops < waypoint_at(routing.waypoints, b).hops:
            a, b = b, a
        a = waypoint_at(routing.waypoints, a).funnel
    return a


@compiled
def _weigh(graph: Any, routing: Any, node: int) -> None:
    """A link's weight is the rate that it can carry as far as the node where all of this node's paths meet again."""
    point, end = waypoint_at(routing.waypoints, node), waypoint_at(routing.waypoints, node + 1).first_leaving
    point.funnel, point.width = NOTHING, 0.0
    for index in range(point.first_leaving, end):
        link = link_at(graph.links, words(routing.leaving)[index])
        if _leads_on(graph, routing, link):
            point.funnel = link.target if point.funnel < 0 else _meeting_point(routing, point.funnel, link.target)
    for index in range(point.first_leaving, end):
        link, weight = link_at(graph.links, words(routing.leaving)[index]), 0.0
        if _leads_on(graph, routing, link):
            weight, later = link.bundle_rate, link.target
            while later != point.funnel:
                weight = min(weight, waypoint_at(routing.waypoints, later).width)
                later = waypoint_at(routing.waypoints, later).funnel
            weight *= link.rate / link.bundle_rate
        doubles(routing.weights)[index] = weight
        point.width += weight


@compiled
def _weigh_all(graph: Any, routing: Any, target: int) -> None:
    """Breadth first from the target, so that each node comes after all that it leads on to."""
    queue, done, count = words(routing.queue), 0, 1
    queue[0] = target
    while done < count:
        node, done = queue[done], done + 1
        _weigh(graph, routing, node)
        first = waypoint_at(routing.waypoints, node).first_entering
        for index in range(first, waypoint_at(routing.waypoints, node + 1).first_entering):
            link = link_at(graph.links, words(routing.entering)[index])
            if waypoint_at(routing.waypoints, link.source).funnel < 0 and _leads_on(graph, routing, link):
                waypoint_at(routing.waypoints, link.source).funnel = node
                queue[count], count = link.source, count + 1


@compiled
def _pour(graph: Any, routing: Any, pair: int, end: int) -> int:
    """Write one route from `end` on. Returns the new end."""
    queue, done, count = words(routing.queue), 0, 1
    queue[0] = words(routing.sources)[pair]
    start = waypoint_at(routing.waypoints, queue[0])
    start.share, start.latency_seconds = 1.0, 0.0
    while done < count:
        node, done = queue[done], done + 1
        point = waypoint_at(routing.waypoints, node)
        for index in range(point.first_leaving, waypoint_at(routing.waypoints, node + 1).first_leaving):
            if point.hops <= 0 or doubles(routing.weights)[index] == 0:
                continue
            number, share = words(routing.leaving)[index], point.share * (doubles(routing.weights)[index] / point.width)
            link = link_at(graph.links, number)
            there = waypoint_at(routing.waypoints, link.target)
            if there.share == 0:
                queue[count], count, there.latency_seconds = link.target, count + 1, 0.0
            there.share += max(share, 1 / _FAR)
            there.latency_seconds = max(there.latency_seconds, point.latency_seconds + link.latency_seconds)
            if end < routing.room:
                ints(routing.links)[end], doubles(routing.shares)[end] = number, share
            end += 1
        doubles(routing.latencies)[pair], point.share = point.latency_seconds, 0.0
    return end


def spread(graph_address: int, routing_address: int) -> int:
    """Route every pair. One with no path gets no links."""
    graph, routing = graph_at(graph_address, 0), routing_at(routing_address, 0)
    end, target = 0, NOTHING
    for pair in range(routing.pair_count):
        if words(routing.targets)[pair] != target:
            target = words(routing.targets)[pair]
            _find_cheapest(graph, routing, target)
            _weigh_all(graph, routing, target)
        end = words(routing.ends)[pair + 1] = _pour(graph, routing, pair, end)
    return end

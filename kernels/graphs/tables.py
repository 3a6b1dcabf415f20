"""The records that Python shares with the loops of this folder. Python fills tables of them as NumPy arrays."""

from typing import Any, TypeVar

import numpy as np

from ringcoll.kernels.layouts.record import Record

NOTHING = -1
# How a message crosses its links: in their queues, as if it had them to itself, or in one unit of time on each.
QUEUED, ALONE, IN_ROUNDS = range(3)

Holder = TypeVar("Holder", bound=Record)


def table(kind: type[Record], count: int, **columns: Any) -> np.ndarray:
    rows = np.zeros(count, np.dtype(kind))
    for name, column in columns.items():
        rows[name] = column
    return rows


def holding(kind: type[Holder], **fields: Any) -> Holder:
    """A field that is given as an array gets its address. The record keeps it alive."""
    record = kind(**{name: v.ctypes.data if isinstance(v, np.ndarray) else v for name, v in fields.items()})
    vars(record)["_arrays"] = fields
    return record


class LinkRow(Record):
    """Links and ports are both resources, with the ports numbered after the links."""

    source: int
    target: int
    latency_seconds: float
    message_seconds: float  # for which each message holds it, beyond its bytes
    rate: float  # within its ports' limits; zero for a dark link
    bundle_rate: float  # of all links from its source to its target
    first_port: int
    end_port: int


class Graph(Record):
    links: int
    link_count: int
    ports: int  # the resources that the links' `first_port` and `end_port` index
    byte_seconds: int  # by resource
    device_count: int
    node_count: int


class Entry(Record):
    key: float
    value: int


class Heap(Record):
    entries: int
    count: int


class Waypoint(Record):
    """A node, and its way to the target that is being routed to."""

    first_leaving: int
    first_entering: int
    depth: int  # the domains round all that it serves
    cost: float  # of its cheapest path, of which the next three are the links, devices and least depth
    hops: int
    relays: int
    scope: int
    funnel: int  # the nearest node that all its paths pass
    width: float  # the rate that they carry together, as far as the funnel
    share: float
    latency_seconds: float


class Routing(Record):
    """Pairs of nodes to route between, sorted by target. Past `room` links, only the routes' lengths are found."""

    waypoints: int
    leaving: int
    entering: int
    weights: int  # by link
    queue: int
    heap: Heap
    hop_cost: float
    sources: int
    targets: int
    pair_count: int
    ends: int
    latencies: int
    links: int
    shares: int
    room: int


class EventRow(Record):
    """A step of a schedule. The next row ends its messages and followers."""

    first_message: int
    first_follower: int
    waits: int
    lane_start: int  # for the last step of a lane, or else NOTHING
    starts_lane: int
    share: float  # of the buffer


class Job(Record):
    """A schedule under way. Slice s has the events from s * step_count on."""

    steps: int
    step_count: int
    followers: int
    receivers: int  # by message, as is the next
    routes: int
    ends: int  # by route, as is the next
    latencies: int
    links: int
    shares: int
    link_map: int  # from the routes' links to the graph's
    slices: int
    window: int
    slice_bytes: float
    waits: int
    times: int
    unfired: int


class Clock(Record):
    graph: int
    crossing: int
    free_at: int  # by resource
    jobs: int  # their addresses
    job_count: int
    heap: Heap
    now: float
    until: float


class Shoot(Record):
    """A node, as a growing tree sees it."""

    depth: int  # NOTHING until the tree has it
    price: float
    entered_by: int
    parent: int


class Growth(Record):
    """One tree to tear up and grow again. A tree is a list of links, with each path from device to device in order."""

    root: int
    backwards: int
    tree: int
    length: int
    uses: int  # by resource, as are the next two: how often all trees use it, and the price of one more use
    prices: int
    unit_seconds: int
    shoots: int

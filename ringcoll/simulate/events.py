"""The simulator.

A message queues on each link and port of its route, holds it for its bytes over the rate, and arrives
one latency after the last lets go. Latency holds nothing, and folding takes no time.
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from ringcoll.schedule import Peer, Schedule, Span
from ringcoll.schedule.dataflow import NONE, Dataflow
from ringcoll.schedule.model import bulk_allocation
from ringcoll.schedule.pipeline import Pipeline, pipeline_for
from ringcoll.schedule.verify import prove
from ringcoll.topology import Topology
from ringcoll.topology.routes import Router


class Prediction(NamedTuple):
    seconds: float
    slices: int


class _Path(NamedTuple):
    """`holds` pairs each link or port with its seconds for a whole slice."""

    holds: tuple[tuple[int, float], ...]
    latency: float
    switch_seconds: float = 0.0


class Simulator:
    """One schedule on one fabric, for any size. If `widens`, partial sums take twice the bytes."""

    def __init__(self, schedule: Schedule, topology: Topology, widens: bool = False) -> None:
        self.schedule, self.topology = schedule, topology
        with bulk_allocation():
            self.flow = flow = Dataflow(schedule)
            self.routes: list[tuple[int, ...]] = []
            self.route_of = array("i")  # by message
            self._find_routes()
            self.shares = self._widened_shares() if widens else self._shares()  # by step, of the whole buffer
            self._next = array("i", [NONE]) * len(flow.steps)
            self._followers: dict[int, list[int]] = defaultdict(list)
            self._waits = array("i", [0]) * len(flow.steps)
            self._lane_start = self._link_steps()

    def predict(self, size_bytes: int) -> Prediction:
        """The time for a whole buffer of this size."""
        pipeline = pipeline_for(self.schedule, self.topology, size_bytes)
        links, slice_bytes = self.topology.links, size_bytes / pipeline.slices
        paths = []
        for route in self.routes:
            holds = tuple((index, slice_bytes / rate) for index, rate in self.topology.resources(route))
            latency = sum(links[link].latency_seconds for link in route)
            paths.append(_Path(holds, latency, sum(links[link].switch_seconds for link in route)))
        return Prediction(max(self._run(paths, self.shares, pipeline), default=0.0), pipeline.slices)

    def rounds(self) -> list[float]:
        """When each step fires, if every message takes one unit on its links."""
        paths = [_Path(tuple((link, 1.0) for link in route), 0.0) for route in self.routes]
        return self._run(paths, array("d", [1.0]) * len(self.flow.steps), Pipeline(1, 1))

    def link_loads(self) -> list[float]:
        """What each link carries, in whole buffers."""
        loads = [0.0] * len(self.topology.links)
        for step, route in zip(self.flow.sender, self.route_of):
            for link in self.routes[route]:
                loads[link] += self.shares[step]
        return loads

    def _find_routes(self) -> None:
        router = Router(self.topology)
        for rank, program in enumerate(self.schedule.programs):
            known: dict[Peer, int] = {}
            for step in program:
                for peer in step.writes:
                    if type(peer) is Peer:
                        if peer not in known:
                            known[peer] = len(self.routes)
                            self.routes.append(router.route(rank, *peer))
                        self.route_of.append(known[peer])

    def _chunk_shares(self) -> list[float]:
        cuts = self.flow.grid.cuts
        return [float(stop - start) for start, stop in zip(cuts, cuts[1:])]  # noqa: RUF007

    def _shares(self) -> "array[float]":
        """A step's size is that of any span it touches. A pure relay's is that of the message it passes on."""
        flow, chunks = self.flow, self._chunk_shares()
        of_span = {span: sum(chunks[c % len(chunks)] for c in cells) for span, cells in flow.grid.cells.items()}
        shares = array("d", [0.0]) * len(flow.steps)
        relays = set()
        for number, (reads, writes, _) in enumerate(flow.steps):
            for operand in reads + writes:
                if type(operand) is Span:
                    shares[number] = of_span[operand]
                    break
            else:
                relays.add(number)
        for number in flow.order() if relays else ():
            if number in relays and flow.received(number):
                shares[number] = shares[flow.sender[flow.received(number)[0]]]
        return shares

    def _widened_shares(self) -> "array[float]":
        proof, chunks = prove(self.schedule), self._chunk_shares()
        values = ([version.value for version in versions] for versions in proof.results)
        return array("d", (sum(chunks[v.chunk] * (1 + proof.is_partial(v)) for v in step) for step in values))

    def _link_steps(self) -> dict[int, int]:
        """Count what each step waits for. Returns each lane's first step, by its last."""
        flow = self.flow
        for step in flow.receiver:
            self._waits[step] += 1
        for step, needs in flow.needs.items():
            self._waits[step] += len(needs)
            for other in needs:
                self._followers[other].append(step)
        starts: dict[int, int] = {}
        for step, previous in enumerate(flow.previous):
            starts[step] = starts.pop(previous, step)
            if previous != NONE:
                self._next[previous] = step
                self._waits[step] += 1
        return starts

    def _run(self, paths: list[_Path], shares: Sequence[float], pipeline: Pipeline) -> list[float]:
        """Fire steps in the order of time. Returns their times; slice s has the steps from s * count on."""
        flow, count = self.flow, len(self.flow.steps)
        slices, window = pipeline
        waits, times = self._waits * slices, [0.0] * (count * slices)
        for first in self._lane_start.values():
            for event in range(window * count + first, slices * count, count):
                waits[event] += 1
        free_at = [0.0] * (len(self.topology.links) + len(self.topology.ports))
        ready = [(0.0, event) for event, left in enumerate(waits) if not left]

        def release(event: int, time: float) -> None:
            if time > times[event]:
                times[event] = time
            waits[event] -= 1
            if not waits[event]:
                heappush(ready, (times[event], event))

        while ready:
            now, event = heappop(ready)
            step = event % count
            base = event - step
            for message in flow.sent(step):
                holds, latency, switching = paths[self.route_of[message]]
                passed = now
                for resource, seconds in holds:
                    free = free_at[resource]
                    free = free_at[resource] = (free if free > now else now) + switching + seconds * shares[step]
                    if free > passed:
                        passed = free
                release(base + flow.receiver[message], passed + latency)
            for follower in self._followers.get(step, ()):
                release(base + follower, now)
            if self._next[step] != NONE:
                release(base + self._next[step], now)
            elif base + window * count < slices * count:
                release(base + window * count + self._lane_start[step], now)
        if any(waits):
            flow.order()  # raises, and names the cycle
        return times


def simulate(schedule: Schedule, topology: Topology, size_bytes: int) -> Prediction:
    return Simulator(schedule, topology).predict(size_bytes)


def count_rounds(schedule: Schedule, topology: Topology) -> int:
    """One slice's finishing time if every message takes one unit on its links."""
    return round(max(Simulator(schedule, topology).rounds(), default=0))

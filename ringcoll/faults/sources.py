"""Where a cluster's faults come from: a trace laid over its nodes, or a random process."""

import math

import numpy as np

from ringcoll.faults.history import FaultTrace
from ringcoll.faults.timeline import MAX_FAULTS, MAX_GPUS_PER_NODE, MAX_NODES, Cluster, Faults, check_size, timeline_of

# The public InfiniteHBD trace does not hold these facts, and names only the servers that fail.
PUBLIC_SERVERS = 400
PUBLIC_GPUS_PER_SERVER = 8


class Placer:
    """Lays a trace over a cluster. Servers are cut into parts that fit a node, and the parts are shuffled."""

    def __init__(
        self,
        trace: FaultTrace,
        cluster: Cluster,
        servers: int = PUBLIC_SERVERS,
        gpus_per_server: int = PUBLIC_GPUS_PER_SERVER,
        hit: float | None = None,
    ) -> None:
        if servers > MAX_NODES or gpus_per_server > MAX_GPUS_PER_NODE:
            raise ValueError(f"the trace passes the limit of {MAX_NODES:,} servers of {MAX_GPUS_PER_NODE:,} GPUs")
        if trace.servers_named > servers:
            raise ValueError(f"the trace names {trace.servers_named} servers, not {servers}; raise --trace-servers")
        part_gpus = math.gcd(gpus_per_server, cluster.gpus_per_node)
        self._parts_per_server = gpus_per_server // part_gpus
        self._parts_per_node = cluster.gpus_per_node // part_gpus
        self._parts, self._needed = servers * self._parts_per_server, cluster.gpus // part_gpus
        self.copies = math.ceil(self._needed / self._parts)
        check_size(self.copies * self._parts, MAX_FAULTS, "parts of servers")
        check_size(self.copies * self._parts_per_server * len(trace.faults), MAX_FAULTS, "faults")
        server, start, end = np.array(trace.faults).reshape(-1, 3).T
        self._faults = Faults(server.astype(np.int64), start, end, trace.days)
        self.hit = self._independent_hit(servers) if hit is None else hit

    def _independent_hit(self, servers: int) -> float:
        """The chance that a server's fault is in a given part, if GPUs fail independently and equally often."""
        timeline = timeline_of(self._faults, servers)
        faulty = float(np.average(timeline.dead, weights=np.diff(timeline.edges))) / servers
        if self._parts_per_server == 1 or faulty < 1e-9:
            return 1 / self._parts_per_server
        return (1 - max(1 - faulty, 0) ** (1 / self._parts_per_server)) / faulty

    def place(self, rng: np.random.Generator) -> Faults:
        server, start, end, days = self._faults
        copy, fault, part = np.nonzero(rng.random((self.copies, len(server), self._parts_per_server)) < self.hit)
        places = rng.permutation(self.copies * self._parts)
        place = places[copy * self._parts + server[fault] * self._parts_per_server + part]
        # Further copies are turned in time, or each fault would strike all of them at once.
        turn = np.append(0, rng.uniform(0, days, self.copies - 1))[copy]
        shift = np.concatenate([turn, turn - days])
        place, fault = np.tile(place, 2), np.tile(fault, 2)
        start, end = np.clip(start[fault] + shift, 0, days), np.clip(end[fault] + shift, 0, days)
        keep = (place < self._needed) & (start < end)
        return Faults(place[keep] // self._parts_per_node, start[keep], end[keep], days)


def generate(nodes: int, rate: float, days: float, repair_days: float, rng: np.random.Generator) -> Faults:
    """Poisson faults with exponential repairs, such that a node is dead for `rate` of the time from day 0 on."""
    open_faults = -math.log1p(-rate) * nodes  # more than rate * nodes, as faults overlap
    arrivals = open_faults * days / repair_days
    check_size(open_faults + arrivals, MAX_FAULTS, "faults")
    start = np.append(np.zeros(rng.poisson(open_faults)), rng.uniform(0, days, rng.poisson(arrivals)))
    end = np.minimum(start + rng.exponential(repair_days, len(start)), days)
    return Faults(rng.integers(nodes, size=len(start)), start, end, days)

"""A schedule told round by round: which chunks move, and how full each rank's sums are."""

from collections.abc import Iterator
from typing import Any

from ringcoll.errors import name_ranks
from ringcoll.schedule.collectives import Spot
from ringcoll.schedule.verify import Proof, Value, prove
from ringcoll.simulate import Simulator

MAX_CELLS = 300_000  # chunks handled by all steps; each costs the page about 20 bytes


def tell(simulator: Simulator) -> dict[str, Any]:
    """What page.js reads. `moves` and `gains` are by round, and round 0 is the start. `whole` is by rank."""
    schedule, grid, traffic = simulator.schedule, simulator.schedule.grid, simulator.traffic
    proof = prove(schedule)
    if (cells := sum(map(len, proof.results))) > MAX_CELLS:
        raise ValueError(f"the steps handle {cells:,} chunks, over a page's limit of {MAX_CELLS:,}; draw .svg or .png")
    rounds = [round(time) for time in simulator.rounds()]
    steps = sorted(range(len(rounds)), key=rounds.__getitem__)
    moves: list[list[Any]] = [[] for _ in range(max(rounds, default=0) + 1)]
    gains: list[list[Any]] = [[] for _ in moves]
    for arrival, step, message in _arrivals(simulator, steps, rounds):
        chunks = [version.value.chunk for version in proof.results[step]]
        ends = proof.flow.rank_of(step), proof.flow.rank_of(proof.flow.receiver[message])
        moves[arrival].append((int(traffic.route_of[message]), *ends, chunks))
    sets: dict[int, int] = {}
    best: dict[tuple[int, int], int] = {}
    for time, rank, value in _values(proof, steps, rounds):
        column = _column(proof, rank, value)
        if column is not None and value.ranks.bit_count() > best.get((rank, column), 0):
            best[rank, column] = value.ranks.bit_count()
            gains[time].append((rank, column, sets.setdefault(value.ranks, len(sets))))
    return {
        "ranks": schedule.size,
        "chunks": grid.chunks,
        "whole": [max(len(_contributors(proof, rank)), 1) for rank in range(schedule.size)],
        "transposes": grid.collective.transposes,
        "due": [list(output) for output in proof.outputs],
        "sets": [(s.bit_count(), name_ranks(r for r in range(schedule.size) if s >> r & 1)) for s in sets],
        "routes": [_widest_path(simulator, route) for route in range(len(traffic.routes.latencies))],
        "moves": moves,
        "gains": gains,
    }


def _widest_path(simulator: Simulator, route: int) -> list[int]:
    """A message is shown on the one of its paths that takes most of it at each parting."""
    links, leaving = simulator.topology.links, {}
    crossings = simulator.traffic.routes.crossings(route)
    for link, _ in sorted(crossings, key=lambda crossing: crossing[1]):
        leaving[links[link].source] = link
    path = [leaving.pop(links[crossings[0][0]].source)]
    while links[path[-1]].target in leaving:
        path.append(leaving.pop(links[path[-1]].target))
    return path


def _arrivals(simulator: Simulator, steps: list[int], rounds: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each message's round, after it has queued for its links, with its step and its number."""
    flow, free_at = simulator.traffic.flow, [0] * len(simulator.topology.links)
    for step in steps:
        for message in flow.sent(step):
            route = [link for link, _ in simulator.traffic.routes.crossings(simulator.traffic.route_of[message])]
            for link in route:
                free_at[link] = max(free_at[link], rounds[step]) + 1
            yield min(max(free_at[link] for link in route), rounds[flow.receiver[message]]), step, message


def _values(proof: Proof, steps: list[int], rounds: list[int]) -> Iterator[tuple[int, int, Value]]:
    """The inputs, and then what each step makes, each with its round and rank."""
    grid, schedule = proof.flow.grid, proof.flow.schedule
    for rank in range(schedule.size):
        for chunk, block in enumerate(grid.block_of):
            if grid.collective.starts(Spot(rank, block, schedule.root)):
                yield 0, rank, Value(chunk, 1 << rank, 0)
    for step in steps:
        for version in proof.results[step]:
            yield rounds[step], proof.flow.rank_of(step), version.value


def _contributors(proof: Proof, rank: int) -> range:
    schedule = proof.flow.schedule
    return schedule.grid.collective.contributors(Spot(rank, 0, schedule.root), schedule.size)


def _column(proof: Proof, rank: int, value: Value) -> int | None:
    """A value's place in this rank's result. In an all-to-all or a scan, one that is only passing has none."""
    grid = proof.flow.grid
    if grid.collective.prefix and value.ranks.bit_length() > _contributors(proof, rank).stop:
        return None
    if not grid.collective.transposes:
        return value.chunk
    source, per_block = value.ranks.bit_length() - 1, grid.chunks // grid.blocks
    return source * per_block + value.chunk % per_block if grid.block_of[value.chunk] == rank else None

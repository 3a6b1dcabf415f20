"""What the step tables of one host's ranks have in common. It takes time in all ranks' steps, and is found once."""

from collections import Counter, defaultdict
from operator import attrgetter

import numpy as np

from ringcoll.compiler.aliases import find_aliases
from ringcoll.compiler.loans import find_loans
from ringcoll.compiler.staging import Staging
from ringcoll.compiler.table import heading_of
from ringcoll.kernels.dialect.records import joined
from ringcoll.kernels.layouts.table import HostRow, Lends
from ringcoll.schedule.verify import Value


class HostLayout:
    """Operands name places: the input's chunks, then the output's, then the host's slots."""

    def __init__(self, staging: Staging, host: int) -> None:
        self.staging, self.grid, self.heading = staging, staging.flow.grid, heading_of(staging.flow.schedule)
        self._ranks = {rank: place for place, rank in enumerate(r for r, at in enumerate(staging.hosts) if at == host)}
        own = sorted((region for region in staging.regions if region.host == host), key=attrgetter("writer"))
        self.regions = {region: index for index, region in enumerate(own)}
        slots = (slot for region in own for slot in region.slots)
        self.places = {slot: place for place, slot in enumerate(slots, 2 * self.grid.chunks)}
        self.loans = {} if self.grid.collective.prefix else find_loans(staging)
        self.aliases = {} if self.grid.collective.prefix or not staging.incoming else find_aliases(staging, host)
        self.awaiting_result = {
            (slot.value.ranks, slot.value.chunk) for slot, loan in self.loans.items() if loan == Lends.INPUT_FOR_RESULT
        }
        widths = [len(staging.proof.results[step]) for step in staging.flow.sender]
        self.mean_message = sum(widths) / max(len(widths), 1) / self.grid.chunks
        self.footprint = self._footprint()
        self._tag_messages()

    def extent(self, value: Value) -> int:
        source = value.ranks.bit_length() - 1 if self.grid.collective.transposes else 0
        return source * self.grid.chunks + value.chunk

    def _footprint(self) -> dict[str, int | bytes]:
        """What the binder needs: where the chunks are cut, and every host's slots."""
        grid, regions, hosts = self.grid, self.staging.regions, self.staging.hosts
        ends = [
            [float(cut * grid.blocks - block) for cut in grid.cuts[chunk : chunk + 2]]
            for chunk, block in enumerate(grid.block_of)
        ]
        others = (region for region in regions if region not in self.regions)
        slots = [slot for region in (*self.regions, *others) for slot in region.slots]
        rows = [(slot.region.host, self.extent(slot.value), slot.widening, slot.is_compressed) for slot in slots]
        ranks, host_regions = Counter(hosts), Counter(region.host for region in regions)
        return {
            "chunks": np.column_stack([grid.block_of, np.array(ends).view(np.int64)]).tobytes(),
            "blocked": grid.collective.blocked,
            "transposes": grid.collective.transposes,
            "slots": np.array(rows, np.int64).tobytes(),
            "region_ends": np.cumsum([len(region.slots) for region in self.regions], dtype=np.int64).tobytes(),
            "region_writers": np.array([self._ranks[region.writer] for region in self.regions], np.int64).tobytes(),
            "hosts": joined(HostRow(ranks[host], host_regions[host]) for host in range(len(ranks))),
        }

    def _tag_messages(self) -> None:
        """Tag each message between hosts by its turn between its two ranks."""
        flow, turns = self.staging.flow, Counter[tuple[int, int]]()
        self.tags: dict[int, int] = {}
        self.arriving: dict[int, list[int]] = defaultdict(list)  # by rank
        for message in sorted(self.staging.incoming):
            pair = flow.rank_of(flow.sender[message]), flow.rank_of(flow.receiver[message])
            self.tags[message] = turns[pair]
            turns[pair] += 1
            self.arriving[pair[1]].append(message)
        self.tag_count = max(turns.values(), default=0)

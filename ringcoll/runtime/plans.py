"""Makes the records of a plan: all that the executor needs for a kind of call, but the lengths and the arrays."""

import ctypes
import hashlib
import weakref
from itertools import accumulate

from ringcoll.compiler.table import MAX_FRAMES, DirectTable, StepTable
from ringcoll.kernels.layouts.packed import blank, pack, rows, rows_at, words_at
from ringcoll.kernels.layouts.plan import Argument, Courier, Extent, Outflow, Plan, RegionRow, Request, Stream
from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES, LINE_BYTES, Header
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.layouts.table import LANE
from ringcoll.runtime.memory.host import LARGE, SMALL, HostMemory, split_large
from ringcoll.runtime.signature import Signature
from ringcoll.selection import Slicing

Fields = dict[str, int | bytes | Outflow]

_living: "weakref.WeakValueDictionary[int, Prepared]" = weakref.WeakValueDictionary()


def prepared_at(address: int) -> "Prepared | None":
    return _living.get(address)


class Prepared:
    """A plan's record, and what Python asks about a call that is running it. As it is, it only asks for a census."""

    table: StepTable | None = None

    def __init__(self, signature: Signature, **fields: object) -> None:
        digest = int.from_bytes(hashlib.blake2b(signature.pack(), digest_size=8).digest(), "little", signed=True)
        self.record = pack(Plan, signature=signature.pack(), digest=digest, **fields)  # type: ignore[arg-type]
        _living[ctypes.addressof(self.record)] = self

    def receives(self) -> list[Request]:
        """Its MPI requests that may write to ringcoll's memory."""
        return []

    def _headers(self, state: State) -> list[tuple[int, int]]:
        """The peers that the oldest unfinished slice waits for, and where each one's stamp will be."""
        return []

    def awaited(self, state: State) -> tuple[int, ...]:
        stamp = state.chain ^ state.finished
        return tuple(sorted({peer for peer, at in self._headers(state) if Header.from_address(at).stamp != stamp}))


class TablePlan(Prepared):
    table: StepTable

    def __init__(
        self, table: StepTable, slicing: Slicing, memory: HostMemory, signature: Signature, fields: Fields
    ) -> None:
        self.table, steps, size = table, table.record, table.heading.size
        super().__init__(
            signature,
            table=ctypes.addressof(steps),
            least_slice_bytes=slicing.rule.least_bytes,
            most_slice_bytes=slicing.rule.most_bytes,
            slice_parts=slicing.rule.parts,
            window=slicing.window,
            lane_window=slicing.lane_window,
            small=memory.pool(SMALL),
            large=memory.pool(split_large(slicing.window) if slicing.lane_window else LARGE),
            stays_near=memory.spans_nodes,
            cursors=blank(ctypes.c_int64, MAX_FRAMES * steps.lane_count),
            arguments=blank(Argument, 2 * table.widest),  # a move on a strided array keeps a second list
            extents=blank(Extent, steps.chunk_count * (size if steps.transposes else 1)),
            regions=blank(RegionRow, steps.region_count),
            offsets=blank(ctypes.c_int64, 2 * steps.chunk_count + steps.slot_count),
            host_bytes=blank(ctypes.c_int64, steps.host_count),
            requests=blank(Request, MAX_FRAMES * steps.request_count),
            times=blank(ctypes.c_int64, MAX_FRAMES * steps.step_count if slicing.lane_window else 0),
            **fields,
        )

    def receives(self) -> list[Request]:
        steps = self.table.record
        requests = rows_at(Request, self.record.requests, 0, MAX_FRAMES * steps.request_count)
        return [each for index, each in enumerate(requests) if index % steps.request_count < steps.receive_count]

    def _headers(self, state: State) -> list[tuple[int, int]]:
        pool, lanes = self.record.binding.pool, self.table.record.lane_count
        frame = state.finished & pool.frame_mask
        regions = rows_at(RegionRow, self.record.regions, 0, self.table.record.region_count)
        waits = self.table.current_waits(words_at(self.record.cursors + 8 * frame * lanes, lanes))
        start = pool.frames + frame * pool.frame_bytes
        return [(wait.peer, start + regions[wait.index].offset) for wait in waits if wait.kind != LANE]


class StreamPlan(Prepared):
    """A frame starts with the parcels of all the host's ranks. Those that send then share the rest equally."""

    def __init__(self, table: DirectTable, rank: int, memory: HostMemory, signature: Signature, fields: Fields) -> None:
        here = set(memory.ranks)
        near = {source: [peer for peer in table.targets[source] if peer in here] for source in memory.ranks}
        near = {source: peers for source, peers in near.items() if peers}
        sizes = [self._parcel_bytes(len(peers), table.multicast) for peers in near.values()]
        firsts = dict(zip(near, accumulate(sizes, initial=0)))

        def courier(source: int, target: int) -> Courier:
            peer = target if source == rank else source
            if peer not in here:
                return Courier(peer, memory.message_buffer(peer, leaves=source == rank), remote=True)
            turn = near[source].index(target)
            if table.multicast:
                return Courier(peer, firsts[source], readers=len(near[source]) if source == rank else turn)
            return Courier(peer, firsts[source] + turn * LINE_BYTES, readers=source == rank)

        served = set(near.get(rank, ())[1:] if table.multicast else ())  # by the first one's parcel
        sends = [courier(rank, peer) for peer in table.targets[rank] if peer not in served]
        size = len(table.targets)
        sources = [peer % size for peer in range(rank - 1, rank - size, -1) if rank in table.targets[peer]]
        small, large = memory.pool(SMALL), memory.pool(LARGE)
        small = small if 2 * sum(sizes) <= small.frame_bytes else large
        turn = list(near).index(rank) if rank in near else 0
        shares = [(pool.frame_bytes - sum(sizes)) // max(len(near), 1) & -LINE_BYTES for pool in (small, large)]
        self._stream = pack(
            Stream,
            sends=rows(sends),
            send_count=len(sends),
            receives=rows(courier(source, rank) for source in sources),
            receive_count=len(sources),
            mutual=table.heading.collective in ("all_to_all", "all_gather"),
            small_start=sum(sizes) + turn * shares[0],
            small_bytes=shares[0],
            large_start=sum(sizes) + turn * shares[1],
            large_bytes=shares[1],
            message_bytes=memory.message_bytes,
        )
        super().__init__(signature, stream=ctypes.addressof(self._stream), small=small, large=large, **fields)
        self.record.binding.slices = 1

    @staticmethod
    def _parcel_bytes(readers: int, multicast: bool) -> int:
        return -(-(CACHE_LINE_BYTES + 8 * readers) // LINE_BYTES) * LINE_BYTES if multicast else readers * LINE_BYTES

    def _arriving(self) -> list[Courier]:
        return rows_at(Courier, self._stream.receives, 0, self._stream.receive_count)

    def receives(self) -> list[Request]:
        return [courier.request for courier in self._arriving()]

    def _headers(self, state: State) -> list[tuple[int, int]]:
        pool = self.record.small
        frame = pool.frames + (state.finished & pool.frame_mask) * pool.frame_bytes
        return [(each.peer, each.parcel + (0 if each.remote else frame)) for each in self._arriving()]

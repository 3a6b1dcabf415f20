"""Binds a step table to a count, a type and an operation: cuts the buffer into slices and lays out a frame."""

import ctypes
import hashlib
import sys
import weakref
from collections.abc import Callable

import numpy as np

from ringcoll.compiler.table import StepTable
from ringcoll.errors import ScheduleError
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.packed import pack
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.shared import LINE_BYTES, Header
from ringcoll.kernels.layouts.table import LANE
from ringcoll.kernels.operations import kernel_for
from ringcoll.runtime.memory.host import LARGE, SMALL, HostMemory, Pool, split_large
from ringcoll.runtime.signature import Signature
from ringcoll.schedule.collectives import Spot
from ringcoll.selection import Slicing
from ringcoll.selection.rules import LENDING_BYTES

_HEADER_BYTES = ctypes.sizeof(Header)
_VECTOR_BYTES = 64
_PACKED_BYTES = 512  # up to here a slot starts in its flag's cache line; beyond, alignment is worth more
_BRIEF_BYTES = 64 << 10
_ARRAYS_SHARE = 0.5  # of the cache; staging and the rest of the program take the remainder


def _round_up(sizes: np.ndarray, unit: int) -> np.ndarray:
    return (sizes + unit - 1) // unit * unit


_living: "weakref.WeakValueDictionary[int, BoundPlan]" = weakref.WeakValueDictionary()


def plan_at(address: int) -> "BoundPlan | None":
    return _living.get(address)


class BoundPlan:
    """Everything that the executor needs for a call, but the arrays.

    `blocks[s, b]` is the number of elements in block b. It has a row for each source rank where the
    collective transposes, and one row otherwise. `total_bytes` is the size of its longest row.
    """

    def __init__(
        self,
        table: StepTable,
        signature: Signature,
        item_bytes: int,
        blocks: np.ndarray,
        total_bytes: int,
        slicing: Slicing,
        memory: HostMemory,
    ) -> None:
        self.table, self.item_bytes = table, item_bytes
        lengths = self._chunk_lengths(blocks)
        self._lengths = lengths.ravel()
        pool, self.slices = self._choose_pool(total_bytes, slicing)
        pieces = self._pieces(self.slices)
        self._regions, slot_offsets = self._lay_out(pieces)
        own_row = lengths[table.rank if len(lengths) > 1 else 0]
        collective = table.grid.collective
        inputs, input_bytes, input_gap = self._offsets(own_row, collective.starts)
        outputs, output_bytes, output_gap = self._offsets(self._arriving(lengths), collective.ends)
        self.signature = signature._replace(schedule=hash((table.fingerprint, self.slices)))
        digest = hashlib.blake2b(self.signature.pack(), digest_size=8).digest()
        self.record = pack(
            Plan,
            table=ctypes.addressof(table.record),
            signature=self.signature.pack(),
            digest=int.from_bytes(digest, "little", signed=True),
            extents=np.stack([self._lengths, pieces], axis=1).tobytes(),
            offsets=np.concatenate([inputs, outputs, slot_offsets]).tobytes(),
            regions=self._regions.tobytes(),
            slices=self.slices,
            window=min(slicing.window, pool.frames),
            lane_window=slicing.lane_window,
            frames=memory.pool_address(pool),
            frame_bytes=memory.frame_bytes(pool),
            frame_mask=pool.frames - 1,
            item_bytes=item_bytes,
            input_bytes=input_bytes,
            output_bytes=output_bytes,
            alias_offset=output_gap - input_gap,
            fold=address_of(kernel_for(signature.type, signature.operation)),
            divisor=table.schedule.size,
            lends=total_bytes >= LENDING_BYTES and not slicing.lane_window,
            brief=total_bytes <= _BRIEF_BYTES and not slicing.lane_window,
            cold_bytes=int(min(memory.cache_bytes * _ARRAYS_SHARE, sys.maxsize)),
        )
        self.address = ctypes.addressof(self.record)
        _living[self.address] = self

    def awaited(self, number: int, chain: int) -> tuple[int, ...]:
        """The peers whose messages the slice with this number is waiting for."""
        record = self.record
        frame = record.frames + (number & record.frame_mask) * record.frame_bytes
        headers = {
            (wait.peer, frame + int(self._regions[wait.index, 0]))
            for wait in self.table.current_waits(number & record.frame_mask)
            if wait.kind != LANE
        }
        return tuple(sorted({peer for peer, at in headers if Header.from_address(at).stamp != chain ^ number}))

    def _chunk_lengths(self, blocks: np.ndarray) -> np.ndarray:
        """Chunks depend on the count alone, never on the slicing, so a repeat gives the same bits."""
        block, starts, stops = self.table.chunk_bounds
        sizes = blocks[:, block]
        return (np.rint(sizes * stops) - np.rint(sizes * starts)).astype(np.int64)

    def _arriving(self, lengths: np.ndarray) -> np.ndarray:
        """The lengths of the output's chunks."""
        size = len(lengths)
        return lengths.reshape(size, size, -1)[:, self.table.rank if size > 1 else 0].ravel()

    def _offsets(self, lengths: np.ndarray, holds: Callable[[Spot], bool]) -> tuple[np.ndarray, int, int]:
        """Chunk offsets in an array that has only the blocks held, its size, and the bytes before its first."""
        table = self.table
        blocks = np.array([holds(Spot(table.rank, b, table.schedule.root)) for b in range(table.grid.blocks)])
        held = blocks[table.chunk_bounds[0]]
        sizes = lengths * held * self.item_bytes
        return sizes.cumsum() - sizes, int(sizes.sum()), int(lengths[: held.argmax()].sum()) * self.item_bytes

    def _pieces(self, slices: int) -> np.ndarray:
        pieces = -(-self._lengths // slices)
        return pieces if slices == 1 else _round_up(pieces, _VECTOR_BYTES // self.item_bytes)

    def _slot_bytes(self, pieces: np.ndarray) -> tuple[np.ndarray, int]:
        """The size of every host's slots, and the bytes from a region's start to its first slot."""
        sizes = pieces[self.table.footprint.slot_extents] * self.item_bytes << self.table.footprint.slot_widening
        if pieces.max() * self.item_bytes <= _PACKED_BYTES:
            return sizes, _HEADER_BYTES
        return _round_up(sizes, _VECTOR_BYTES), LINE_BYTES

    def _bytes_per_rank(self, slices: int) -> float:
        """The most that a slice needs on any host, so that all hosts come to the same slicing."""
        table = self.table
        sizes, lead = self._slot_bytes(self._pieces(slices))
        slots = np.bincount(table.footprint.slot_hosts, sizes, len(table.footprint.host_ranks))
        return float(((slots + table.footprint.host_regions * (lead + LINE_BYTES)) / table.footprint.host_ranks).max())

    def _choose_pool(self, total_bytes: int, slicing: Slicing) -> tuple[Pool, int]:
        """The pool, and the fewest slices that fit it. Paced slices come in whole rounds of one window."""
        pool, unit = (split_large(slicing.window), slicing.window) if slicing.lane_window else (LARGE, 1)
        slices = unit * max(1, -(-total_bytes // slicing.slice_bytes))
        need = self._bytes_per_rank(slices)
        if slices == 1 and need <= SMALL.bytes_per_rank and not slicing.lane_window:
            return SMALL, 1
        while need > pool.bytes_per_rank:
            if slices * _VECTOR_BYTES >= self._lengths.max() * self.item_bytes:
                name = self.table.schedule.name
                raise ScheduleError(f"{name}: even its thinnest slice overfills the staging memory; send fewer chunks")
            slices = max(slices + unit, int(slices * need / pool.bytes_per_rank) // unit * unit)
            need = self._bytes_per_rank(slices)
        return pool, slices

    def _lay_out(self, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """This host's frame: each region's offset and size, and each slot's offset."""
        sizes, lead = self._slot_bytes(pieces)
        before = np.concatenate([[0], sizes[self.table.footprint.own_slots].cumsum()])
        ends = self.table.footprint.region_ends
        counts = np.diff(ends, prepend=0)
        payloads = before[ends] - before[ends - counts]
        spans = _round_up(lead + payloads, LINE_BYTES)
        starts = spans.cumsum() - spans + lead
        regions = np.stack([starts - _HEADER_BYTES, payloads + _HEADER_BYTES], axis=1)
        return regions, before[:-1] + np.repeat(starts - before[ends - counts], counts)

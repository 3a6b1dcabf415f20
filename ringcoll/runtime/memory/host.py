"""The memory that a host's ranks share: an alarm, a control block for each rank, and the staging frames."""

import ctypes
import mmap
from typing import NamedTuple

from ringcoll.errors import notice
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.plan import Pool
from ringcoll.kernels.layouts.shared import CLOSED_OFFSET, CONTROL_BYTES, ENVELOPE_BYTES, LINE_BYTES
from ringcoll.kernels.layouts.words import Word
from ringcoll.runtime.memory.arena import Piece, take_piece
from ringcoll.runtime.team.members import Team


class PoolSize(NamedTuple):
    """Frames that slices use in turn. A frame holds all of one slice's slots on one host."""

    frames: int
    bytes_per_rank: int


# Many small frames let a rank start call after call without asking whether the others have finished.
SMALL = PoolSize(frames=32, bytes_per_rank=32 << 10)
LARGE = PoolSize(frames=4, bytes_per_rank=1536 << 10)

_STAGGER_BYTES = 5 * LINE_BYTES  # keeps the frames' flags out of one cache set
# A direct exchange has a buffer each way for each remote peer, within this total if that leaves them large enough.
_MESSAGES_BYTES, _LEAST_MESSAGE_BYTES, _MOST_MESSAGE_BYTES = 8 << 20, 16 << 10, 256 << 10


def split_large(frames: int) -> PoolSize:
    """The large pool's memory as another number of frames. Only for calls that begin with all ranks idle."""
    return PoolSize(frames, LARGE.frames * LARGE.bytes_per_rank // frames - _STAGGER_BYTES)


class HostMemory:
    """Collective. `hosts[r]` numbers the memory of rank r, and `ranks` are those that share this one."""

    def __init__(self, team: Team, shared: bool) -> None:
        names: list[object] = [(member.host, member.machine) for member in team.members]
        piece = None
        if shared and len(set(names)) < team.size:
            self.ranks = [rank for rank, name in enumerate(names) if name == names[team.rank]]
            marks = [self.control_offset(rank) + CLOSED_OFFSET for rank in self.ranks]
            piece = take_piece(team, self.ranks, self._size(), marks)
            if piece is None and team.rank == 0:
                notice("ranks cannot share memory here, so all data goes in messages, which is slower")
        if piece is None:
            names, self.ranks = list(range(team.size)), [team.rank]
            piece = Piece(mmap.mmap(-1, self._size(), mmap.MAP_PRIVATE), 0, self._size(), CLOSED_OFFSET)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.hosts = [numbers[name] for name in names]
        self.mapping, self.close = piece.view, piece.close
        self.address = Address(ctypes.addressof(ctypes.c_char.from_buffer(piece.view)))
        self.alarm = Word.from_address(self.address)
        fair = _MESSAGES_BYTES // (2 * team.size) & -LINE_BYTES
        self.message_bytes = min(max(fair, _LEAST_MESSAGE_BYTES), _MOST_MESSAGE_BYTES)
        self._messages: mmap.mmap | None = None
        self.spans_nodes = len({team.members[rank].seat.node for rank in self.ranks} - {None}) > 1
        if self.spans_nodes:
            self._touch_own_shares(self.ranks.index(team.rank))
        if any(member.seat.node for member in team.members):  # which all hosts see alike
            team.share(None)  # so that no rank writes a frame before its pages are placed

    def _touch_own_shares(self, place: int) -> None:
        """Linux puts a page on the NUMA node of the first rank that writes it."""
        for size in (SMALL, LARGE):
            pool = self.pool(size)
            for frame in range(size.frames):
                share = pool.frames + frame * pool.frame_bytes + place * size.bytes_per_rank
                ctypes.memset(share, 0, size.bytes_per_rank)

    def control_offset(self, rank: int) -> int:
        return LINE_BYTES + self.ranks.index(rank) * CONTROL_BYTES

    def pool(self, size: PoolSize) -> Pool:
        """A pool that `split_large` made lies where the large one does."""
        start = (
            self.address + self._controls_bytes() + (0 if size is SMALL else SMALL.frames * self._frame_bytes(SMALL))
        )
        return Pool(start, self._frame_bytes(size), size.frames - 1, size.bytes_per_rank)

    def message_buffer(self, peer: int, leaves: bool) -> Address:
        """Room for an envelope and `message_bytes`, for a direct exchange's block to or from a rank of another host."""
        room = self.message_bytes + LINE_BYTES
        if self._messages is None:
            self._messages = mmap.mmap(-1, 2 * len(self.hosts) * room, mmap.MAP_PRIVATE)
        start = Address(ctypes.addressof(ctypes.c_char.from_buffer(self._messages)))
        return start + (2 * peer + leaves) * room + LINE_BYTES - ENVELOPE_BYTES

    def _controls_bytes(self) -> int:
        return LINE_BYTES + len(self.ranks) * CONTROL_BYTES

    def _frame_bytes(self, size: PoolSize) -> int:
        return size.bytes_per_rank * len(self.ranks) + _STAGGER_BYTES

    def _size(self) -> int:
        return self._controls_bytes() + sum(size.frames * self._frame_bytes(size) for size in (SMALL, LARGE))

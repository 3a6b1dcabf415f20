"""How a rank learns what the others are doing when a call stalls.

Ranks of its own host keep a desk in shared memory. Others send notices over the wire.
"""

import json
import struct
import threading
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

from ringcoll.kernels.layouts.shared import DESK_HISTORY, DESK_STATUS, ENTRY_BYTES, HISTORY, STATUS_BYTES
from ringcoll.runtime.memory.host import HostMemory
from ringcoll.runtime.signature import Signature
from ringcoll.runtime.team.meeting import Wire
from ringcoll.runtime.team.members import Team

_ENTRY = struct.Struct(f"<2q{ENTRY_BYTES - 16}s")


class Status(NamedTuple):
    """`beat` changes whenever the rank posts. `end` is the first call that it will never finish, or zero."""

    beat: int = 0
    waits_for: tuple[int, ...] = ()
    asks: bool = False  # it wants a notice in return
    overdue: bool = False  # its wait deserves a warning
    warned: bool = False  # and it has printed that
    end: int = 0
    error: str = ""  # the class of the error that its peers should raise
    reason: str = ""
    gave_up: bool = False  # it only met the trouble, and `reason` is the error that it raised
    closing: bool = False  # it has finished its last call

    def pack(self) -> bytes:
        brief = self._replace(waits_for=self.waits_for[:32], reason=self.reason[:STATUS_BYTES])
        while len(packed := json.dumps(brief, ensure_ascii=False).encode(errors="replace")) > STATUS_BYTES:
            brief = brief._replace(reason=brief.reason[:-64] + "...")
        return packed.ljust(STATUS_BYTES)


class PastCall(NamedTuple):
    chain: int
    signature: bytes


class Report(NamedTuple):
    calls: dict[int, PastCall]  # the most recent ones, by number
    status: Status

    @property
    def last_call(self) -> int:
        return max(self.calls, default=0)

    @classmethod
    def parse(cls, desk: bytes, again: bytes) -> "Report":
        """Read two copies of a desk. An entry that differs between them was being written."""
        split = DESK_STATUS - DESK_HISTORY
        pairs = zip(_ENTRY.iter_unpack(desk[:split]), _ENTRY.iter_unpack(again[:split]))
        calls = {entry[0]: PastCall(*entry[1:]) for entry, copy in pairs if entry[0] and entry == copy}
        with suppress(ValueError, TypeError):  # nothing posted yet
            if desk[split:] == again[split:]:
                return cls(calls, Status(*json.loads(desk[split:])))
        return cls(calls, Status())


class Mail:
    """Notices to and from the ranks of other hosts. A rank's last notice is the one that has an `end`."""

    def __init__(self, wire: Wire, peers: list[int]) -> None:
        self.wire, self.peers = wire, peers
        self.reports: dict[int, Report] = {}
        self.asked = False
        self.lock = threading.RLock()  # a rank may leave while its background thread is in a call

    def send(self, desk: bytes) -> None:
        self.wire.send_notice(zlib.compress(desk))  # small enough for MPI to send without waiting for the peer

    def collect(self) -> dict[int, Report]:
        """Each peer's latest notice."""
        with self.lock:
            for peer, packed in self.wire.receive_notices() if self.peers else ():
                desk = zlib.decompress(packed)
                self.reports[peer] = Report.parse(desk, desk)
                self.asked |= self.reports[peer].status.asks
        return self.reports.copy()

    def is_drained(self) -> bool:
        """Whether nothing more can arrive, so that the wire may be freed."""
        reports = self.collect()
        return self.wire.is_flushed() and all(peer in reports and reports[peer].status.end for peer in self.peers)


class Reports:
    """This rank's view of every rank."""

    def __init__(self, team: Team, memory: HostMemory, wire: Wire) -> None:
        self._rank, self._memory = team.rank, memory
        self.has_ended = False
        self.mail = Mail(wire, [rank for rank in range(team.size) if rank not in memory.ranks])

    def _desk(self, rank: int) -> bytes:
        start = self._memory.desk_offset(rank)
        return bytes(self._memory.mapping[start + DESK_HISTORY : start + DESK_STATUS + STATUS_BYTES])

    def post(self, status: Status, mail: bool) -> None:
        """Put a status on this rank's desk, and if `mail`, send the desk to the other hosts. An end is final."""
        start = self._memory.desk_offset(self._rank) + DESK_STATUS
        with self.mail.lock:
            if self.has_ended:
                return
            self.has_ended = status.end > 0
            self._memory.mapping[start : start + STATUS_BYTES] = status._replace(beat=time.monotonic_ns()).pack()
            if mail and self.mail.peers:
                self.mail.asked = False
                self.mail.send(self._desk(self._rank))

    def read(self, rank: int) -> Report:
        """The report of a rank on this host."""
        return Report.parse(self._desk(rank), self._desk(rank))

    def own_signature(self, call: int) -> Signature:
        """Of one of this rank's recent calls."""
        start = self._memory.desk_offset(self._rank) + DESK_HISTORY + call % HISTORY * ENTRY_BYTES
        return Signature.unpack(_ENTRY.unpack_from(self._memory.mapping, start)[2])

    def gather(self) -> dict[int, Report]:
        """By rank. A rank of another host that has sent no notice is left out."""
        return self.mail.collect() | {rank: self.read(rank) for rank in self._memory.ranks}

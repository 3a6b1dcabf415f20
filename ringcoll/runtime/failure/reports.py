"""How a rank learns what the others are doing when a call stalls.

Ranks of its own host keep a control block in shared memory. Others send notices over the transport.
"""

import json
import struct
import threading
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

from ringcoll.kernels.layouts.shared import ENTRY_BYTES, HISTORY, HISTORY_OFFSET, STATUS_BYTES, STATUS_OFFSET
from ringcoll.runtime.memory.host import HostMemory
from ringcoll.runtime.signature import Signature
from ringcoll.runtime.team.bootstrap import Transport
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
    def parse(cls, block: bytes, again: bytes) -> "Report":
        """Read two copies of a control block. An entry that differs between them was being written."""
        split = STATUS_OFFSET - HISTORY_OFFSET
        pairs = zip(_ENTRY.iter_unpack(block[:split]), _ENTRY.iter_unpack(again[:split]))
        calls = {entry[0]: PastCall(*entry[1:]) for entry, copy in pairs if entry[0] and entry == copy}
        with suppress(ValueError, TypeError):  # nothing posted yet
            if block[split:] == again[split:]:
                return cls(calls, Status(*json.loads(block[split:])))
        return cls(calls, Status())


class Mail:
    """Notices to and from the ranks of other hosts. A rank's last notice is the one that has an `end`."""

    def __init__(self, transport: Transport, peers: list[int]) -> None:
        self.transport, self.peers = transport, peers
        self.reports: dict[int, Report] = {}
        self.asked = False
        self.lock = threading.RLock()  # a rank may leave while its background thread is in a call

    def send(self, block: bytes) -> None:
        self.transport.send_notice(zlib.compress(block))  # small enough for MPI to send without waiting for the peer

    def collect(self) -> dict[int, Report]:
        """Each peer's latest notice."""
        with self.lock:
            for peer, packed in self.transport.receive_notices() if self.peers else ():
                block = zlib.decompress(packed)
                self.reports[peer] = Report.parse(block, block)
                self.asked |= self.reports[peer].status.asks
        return self.reports.copy()

    def is_drained(self) -> bool:
        """Whether nothing more can arrive, so that the transport may be freed."""
        reports = self.collect()
        return self.transport.is_flushed() and all(peer in reports and reports[peer].status.end for peer in self.peers)


class Reports:
    """This rank's view of every rank."""

    def __init__(self, team: Team, memory: HostMemory, transport: Transport) -> None:
        self._rank, self._memory = team.rank, memory
        self.has_ended = False
        self.mail = Mail(transport, [rank for rank in range(team.size) if rank not in memory.ranks])

    def _control_block(self, rank: int) -> bytes:
        start = self._memory.control_offset(rank)
        return bytes(self._memory.mapping[start + HISTORY_OFFSET : start + STATUS_OFFSET + STATUS_BYTES])

    def post(self, status: Status, mail: bool) -> None:
        """Put a status on this rank's control block, and if `mail`, send that to the other hosts. An end is final."""
        start = self._memory.control_offset(self._rank) + STATUS_OFFSET
        with self.mail.lock:
            if self.has_ended:
                return
            self.has_ended = status.end > 0
            self._memory.mapping[start : start + STATUS_BYTES] = status._replace(beat=time.monotonic_ns()).pack()
            if mail and self.mail.peers:
                self.mail.asked = False
                self.mail.send(self._control_block(self._rank))

    def read(self, rank: int) -> Report:
        """The report of a rank on this host."""
        return Report.parse(self._control_block(rank), self._control_block(rank))

    def own_signature(self, call: int) -> Signature:
        """Of one of this rank's recent calls."""
        start = self._memory.control_offset(self._rank) + HISTORY_OFFSET + call % HISTORY * ENTRY_BYTES
        return Signature.unpack(_ENTRY.unpack_from(self._memory.mapping, start)[2])

    def gather(self) -> dict[int, Report]:
        """By rank. A rank of another host that has sent no notice is left out."""
        return self.mail.collect() | {rank: self.read(rank) for rank in self._memory.ranks}

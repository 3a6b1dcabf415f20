"""Send and receive among the ranks of one host, through their shared heaps.

A sender copies its tensor into its heap, and writes where it lies to the receiver's pipe. The receiver copies it out,
and answers that the place is free. So a send needs nothing of its receiver, and no thread has to move a message on.
"""

import ctypes
import os
import select
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ringcoll.errors import CollectiveTimeout, MismatchError, PeerFailure, RingcollError
from ringcoll.runtime.memory.heap import shared_array
from ringcoll.runtime.team.bootstrap import pause
from ringcoll.runtime.team.heaps import heap_address, own_heap
from ringcoll.runtime.team.members import Team
from ringcoll.torch.tensors import source_of, target_of
from ringcoll.torch.threads import run_aside
from ringcoll.torch.work import Work, message_name

_NOTE = struct.Struct("<2i2q")
_TAKEN = -1  # the tag of an answer
_MOST_BYTES = 64 << 20  # of places that are kept for later sends, and of messages that a sender gets ahead by
_POLLING_SECONDS, _NAP_MS, _LOOK_SECONDS, _BRAKE_SECONDS = 1e-3, 2, 0.05, 1.0

_untaken: list[np.ndarray] = []


class _Note(NamedTuple):
    sender: int
    tag: int
    place: int
    size: int


class HostMessage(Work):
    """A send or a receive. Its owner sets `has_ended`."""

    def __init__(self, owner: "HostMessages", verb: str, tensors: Sequence[Tensor], peer: int | None, tag: int) -> None:
        super().__init__(tensors)
        self._owner, self._verb, self.peer, self.tag = owner, verb, peer, tag
        self.has_ended: Callable[[], bool] = lambda: False

    @property
    def _name(self) -> str:
        return message_name(self._verb, self.peer, self.tag)

    def take(self, note: _Note, address: int) -> None:
        """A message may be shorter than its tensors, as on Gloo."""
        room = sum(tensor.nbytes for tensor in self._tensors)
        if note.size > room:
            self._error = MismatchError(
                f"{self._name}: the message has {note.size} bytes, but there is room for {room}"
            )
        else:
            target, unpack = target_of(self._tensors, filled=note.size < room)
            ctypes.memmove(target.data_ptr(), address, note.size)
            if unpack:
                unpack()
        self.peer, self.has_ended = note.sender, lambda: True

    def is_completed(self) -> bool:
        if not (self.has_ended() or self._error):
            self._owner.read_notes()
        return self.has_ended() or self._error is not None

    def _fail(self, error: Exception) -> None:
        self._owner.withdraw(self)
        if not self.has_ended():
            self._error = error

    def _block(self, seconds: float | None) -> None:
        start = looked = time.monotonic()
        while not self.is_completed():
            if (now := time.monotonic()) - start > (limit := seconds or self._owner.seconds):
                if seconds:
                    raise CollectiveTimeout(f"wait() timed out after {limit:g} s; the {self._name} is still pending")
                self._fail(CollectiveTimeout(f"{self._name} timed out after {limit:g} s"))
            if now - looked > _LOOK_SECONDS:
                looked, cause = now, self._owner.failure(self.peer)
                if cause and not self.is_completed():
                    self._fail(PeerFailure(f"{self._name} failed: {cause}"))
            self._owner.rest(start)

    def _source_rank(self) -> int:
        return -1 if self.peer is None else self.peer

    source_rank = _source_rank


class HostMessages:
    """Collective, among ranks that have mapped each other's heaps."""

    def __init__(self, team: Team, seconds: float) -> None:
        self._team, self.seconds, self._lock = team, seconds, threading.RLock()
        self._inbox, writer = (open(end, mode, buffering=0) for end, mode in zip(os.pipe(), ("rb", "wb")))  # noqa: SIM115
        os.set_blocking(self._inbox.fileno(), False)
        self._writer, self._paths = writer, team.share(f"/proc/{os.getpid()}/fd/{writer.fileno()}")
        self._identities = team.share(os.fstat(writer.fileno()).st_ino)
        self._heaps = [heap_address(member.heap) for member in team.members]
        self._outboxes: dict[int, int] = {}
        self._backlogs = [deque[bytes]() for _ in range(team.size)]  # of notes that a full pipe has not taken yet
        self._arrived: list[_Note] = []
        self._posted: list[HostMessage] = []
        self._lent: dict[int, np.ndarray] = {}  # by place
        self._spares: list[np.ndarray] = []
        self._lent_bytes = 0

    def send(self, tensors: Sequence[Tensor], peer: int, tag: int) -> Work:
        message, source, backlog = self._start("send to", tensors, peer, tag), source_of(tensors), self._backlogs[peer]
        with self._lock:
            self.read_notes()
            copy = self._room(source.nbytes)
            ctypes.memmove(copy.ctypes.data, source.data_ptr(), source.nbytes)
            place, is_ahead = copy.ctypes.data - self._heaps[self._team.rank], self._lent_bytes > _MOST_BYTES
            self._lent[place], self._lent_bytes = copy, self._lent_bytes + copy.nbytes
            if not self._tell(peer, _Note(self._team.rank, tag, place, source.nbytes)):
                raise PeerFailure(f"{message_name('send to', peer, tag)} failed: {self._team.name([peer])} has left")
        brake = time.monotonic() + _BRAKE_SECONDS * is_ahead  # it ends, as the receiver may be waiting for this rank
        message.has_ended = lambda: not backlog and (self._lent_bytes <= _MOST_BYTES or time.monotonic() >= brake)
        return message

    def receive(self, tensors: Sequence[Tensor], peer: int | None, tag: int) -> Work:
        message = self._start("recv from", tensors, peer, tag)
        with self._lock:
            if note := next((each for each in self._arrived if _matches(message, each)), None):
                self._arrived.remove(note)
                self._deliver(message, note)
            else:
                self._posted.append(message)
        return message

    def withdraw(self, message: HostMessage) -> None:
        with self._lock:
            self._posted = [each for each in self._posted if each is not message]

    def _start(self, verb: str, tensors: Sequence[Tensor], peer: int | None, tag: int) -> HostMessage:
        if self._inbox.closed:
            raise RingcollError("the process group has been destroyed")
        return HostMessage(self, verb, tensors, peer, tag)

    def _room(self, size: int) -> np.ndarray:
        """Sizes are rounded up to powers of two, so that places are used again. Only touched pages take memory."""
        length, heap = 1 << max(size - 1, 4095).bit_length(), own_heap()
        assert heap
        index = next((index for index, spare in enumerate(self._spares) if len(spare) == length), None)
        return shared_array(heap, (length,), np.dtype(np.uint8), 0) if index is None else self._spares.pop(index)

    def _deliver(self, message: HostMessage, note: _Note) -> None:
        message.take(note, self._heaps[note.sender] + note.place)
        self._tell(note.sender, _Note(self._team.rank, _TAKEN, note.place, 0))

    def read_notes(self) -> None:
        with self._lock:
            while packed := not self._inbox.closed and self._inbox.read(256 * _NOTE.size):
                for note in map(_Note._make, _NOTE.iter_unpack(packed)):
                    if note.tag == _TAKEN:
                        self._take_back(self._lent.pop(note.place))
                    elif message := next((each for each in self._posted if _matches(each, note)), None):
                        self._posted.remove(message)
                        self._deliver(message, note)
                    else:
                        self._arrived.append(note)

    def _take_back(self, copy: np.ndarray) -> None:
        self._lent_bytes -= copy.nbytes
        self._spares.insert(0, copy)
        while len(self._spares) > 64 or sum(map(len, self._spares[1:])) > _MOST_BYTES:
            self._spares.pop()

    def _tell(self, peer: int, note: _Note) -> bool:
        """Returns False if the peer has left."""
        backlog = self._backlogs[peer]
        try:
            if peer not in self._outboxes:
                if self._has_left(peer):
                    return False
                self._outboxes[peer] = os.open(self._paths[peer], os.O_WRONLY | os.O_NONBLOCK)
            if not backlog:
                os.write(self._outboxes[peer], _NOTE.pack(*note))
                return True
        except BlockingIOError:
            run_aside(partial(self._flush, peer))
        except OSError:
            return False
        backlog.append(_NOTE.pack(*note))
        return True

    def _flush(self, peer: int) -> None:
        backlog = self._backlogs[peer]
        while True:
            with self._lock, suppress(BlockingIOError):
                with suppress(BrokenPipeError, KeyError):  # one of the two has left
                    while backlog:
                        os.write(self._outboxes[peer], backlog[0])
                        backlog.popleft()
                return
            time.sleep(_NAP_MS / 1000)

    def rest(self, since: float) -> None:
        """Briefly, as another thread may read the note that this one waits for."""
        if time.monotonic() - since < _POLLING_SECONDS or self._inbox.closed:
            pause(since)
        else:
            waiting = select.poll()
            waiting.register(self._inbox, select.POLLIN)
            waiting.poll(_NAP_MS)

    def failure(self, peer: int | None) -> str:
        """Why no message can come from this peer, or with None, from any."""
        if self._inbox.closed:
            return "the process group has been destroyed"
        peers = [rank for rank in range(self._team.size) if rank != self._team.rank] if peer is None else [peer]
        return f"{self._team.name(peers)} died or left" if all(map(self._has_left, peers)) else ""

    def _has_left(self, peer: int) -> bool:
        try:
            return os.stat(self._paths[peer]).st_ino != self._identities[peer]
        except OSError:
            return True

    def close(self) -> None:
        """Messages that nobody has taken yet stay in the heap, for their receivers."""
        with self._lock:
            self.read_notes()
            _untaken.extend(self._lent.values())
            self._lent, self._spares = {}, []
            for descriptor in self._outboxes.values():
                os.close(descriptor)
            self._outboxes.clear()
            self._inbox.close()
            self._writer.close()


def _matches(message: HostMessage, note: _Note) -> bool:
    return message.tag == note.tag and message.peer in (None, note.sender)

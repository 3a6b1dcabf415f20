"""A rank's side of a collective as one run of bytes, whatever its layout in memory."""

import threading
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

BYTE = np.dtype(np.uint8)
_HOST_DEVICES = (1, 3)  # DLPack's ordinary and pinned memory
_loopback_lock = threading.Lock()


@cache
def _loopback() -> MPI.Intracomm:
    """A message to oneself is how MPI packs any datatype from any memory."""
    return MPI.COMM_SELF.Dup()


def _copy(source: Any, target: Any) -> None:
    with _loopback_lock:
        _loopback().Sendrecv(source, 0, recvbuf=target, source=0)


def on_device(buffer: Any) -> bool:
    if hasattr(buffer, "__dlpack_device__"):
        return buffer.__dlpack_device__()[0] not in _HOST_DEVICES
    return hasattr(buffer, "__cuda_array_interface__")


class Message:
    """Blocks of `counts[i]` items at `displacements[i]` extents into `memory`.

    Adjacent blocks of a gapless datatype in host memory are used where they lie. Others are packed.
    """

    def __init__(
        self, memory: MPI.buffer, datatype: MPI.Datatype, counts: list[int], displacements: list[int], host: bool
    ) -> None:
        self.memory, self.datatype = memory, datatype
        item_bytes, extent = datatype.size, datatype.extent
        self.block_bytes = [count * item_bytes for count in counts]
        self._blocks = [(count, start * extent) for count, start in zip(counts, displacements) if count]
        self._view = self._in_place(extent) if host and datatype.is_predefined and item_bytes == extent else None

    def _in_place(self, extent: int) -> np.ndarray | None:
        first = end = self._blocks[0][1] if self._blocks else 0
        adjacent = True
        for count, offset in self._blocks:
            adjacent &= offset == end
            end = offset + count * extent
            if offset < 0 or end > len(self.memory):
                raise ValueError(f"message: bytes {offset} to {end} lie outside a buffer of {len(self.memory)}")
        return np.frombuffer(self.memory, BYTE, end - first, first) if adjacent else None  # type: ignore[call-overload]

    def _pairs(self, packed: np.ndarray) -> list[tuple[Any, Any]]:
        """Each block as it lies in memory, and its part of `packed`."""
        pairs, start = [], 0
        for count, offset in self._blocks:
            stop = start + count * self.datatype.size
            block = MPI.buffer.fromaddress(self.memory.address + offset, 0)
            pairs.append(((block, count, self.datatype), (packed[start:stop], MPI.PACKED)))
            start = stop
        return pairs

    def space(self) -> np.ndarray:
        """Where to receive. Hand it to `store` afterwards."""
        return np.empty(sum(self.block_bytes), BYTE) if self._view is None else self._view

    def load(self) -> np.ndarray:
        data = self.space()
        if data is not self._view:
            for block, part in self._pairs(data):
                _copy(block, part)
        return data

    def store(self, data: np.ndarray) -> None:
        if data is not self._view:
            for block, part in self._pairs(data):
                _copy(part, block)

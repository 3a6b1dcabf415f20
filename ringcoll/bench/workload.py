"""The arrays of one benchmark case, the calls on them, and the result they must give."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

from ringcoll.communicator import Communicator
from ringcoll.kernels.operations import COMPLEXES, HALVES
from ringcoll.runtime.team.mpi import MPI
from ringcoll.schedule.collectives import COLLECTIVES, EVERY_RANK, Spot

_PERIOD = 1009  # a prime, so that a chunk in the wrong place shows
_FOLDS: dict[str, np.ufunc] = {
    "sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum,
    "band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor,
    "land": np.logical_and, "lor": np.logical_or,
}  # fmt: skip


def mpi_can_run(collective: str, element: str, op: str) -> bool:
    if not COLLECTIVES[collective].reduces:
        return True
    return element not in HALVES and op != "avg" and (element != "bool" or op in ("land", "lor"))


class Workload:
    """`size` is the whole buffer's bytes, rounded to whole elements in equal blocks."""

    def __init__(self, comm: Communicator, collective: str, size: int, element: str, op: str, root: int) -> None:
        self.comm, self.collective, self.op, self.root = comm, COLLECTIVES[collective], op, root
        self.dtype = np.dtype(element)
        self.blocks = comm.size if self.collective.blocked else 1
        self.count = max(size // self.dtype.itemsize // self.blocks, min(size, 1))  # in one block
        self.bytes = self.count * self.blocks * self.dtype.itemsize
        self._buffer = np.zeros(self.count * self.blocks, self.dtype)
        self._separate = np.zeros_like(self._buffer)
        # Small whole numbers, so that every order of folding gives exactly the same result.
        random = np.random.default_rng(0)
        values = random.integers(0, 8, (comm.size, _PERIOD))
        if op == "prod":
            values = 1 + (random.random(values.shape) < 3 / (comm.size + 3))
        self._patterns = values.astype(self.dtype)

    def arrays(self, in_place: bool) -> tuple[np.ndarray, np.ndarray]:
        """The input and the output."""
        source, target = self._buffer, self._buffer if in_place else self._separate
        own = slice(self.comm.rank * self.count, (self.comm.rank + 1) * self.count)
        name = self.collective.name
        return source[own] if name == "all_gather" else source, target[own] if name == "reduce_scatter" else target

    def clear(self) -> None:
        """Zeros stay finite however often they are summed in place."""
        self._buffer.fill(0)

    def call(self, algorithm: Any, in_place: bool) -> Callable[[], object]:
        x, out = self.arrays(in_place)
        if algorithm == "mpi":
            return self._mpi_call(x, out, in_place)
        keywords = {"algorithm": algorithm, "out": out}
        if self.collective.reduces:
            keywords["op"] = self.op
        if self.collective.rooted:
            keywords["root"] = self.root
        if self.collective.name == "broadcast":
            del keywords["out"]
        return partial(getattr(self.comm, self.collective.name), x, **keywords)

    def _mpi_call(self, x: np.ndarray, out: np.ndarray, in_place: bool) -> Callable[[], object]:
        world, name = MPI.COMM_WORLD, self.collective.name
        if not self.collective.reduces:
            x, out = x.view(np.uint8), out.view(np.uint8)
        if name == "broadcast":
            return partial(world.Bcast, x, self.root)
        source = MPI.IN_PLACE if in_place and (name != "reduce" or world.rank == self.root) else x
        if not self.collective.reduces:
            return partial(world.Allgather if name == "all_gather" else world.Alltoall, source, out)
        op = getattr(MPI, self.op.upper())
        if name == "reduce":
            return partial(world.Reduce, source, out if world.rank == self.root else None, op, self.root)
        if name == "reduce_scatter":
            return partial(world.Reduce_scatter_block, source, x if in_place else out, op)
        return partial(world.Allreduce, source, out, op)

    def count_wrong(self, algorithm: Any, in_place: bool) -> int:
        """Run once on real data. Returns the number of wrong elements on this rank."""
        self._separate.fill(0)
        for block, part in enumerate(np.split(self._buffer, self.blocks)):
            starts = self.collective.starts(Spot(self.comm.rank, block, self.root))
            part[:] = self._block(self._patterns[self.comm.rank], block) if starts else 0
        self.call(algorithm, in_place)()
        result = self._buffer if in_place else self._separate
        wrong = 0
        for block, part in enumerate(np.split(result, self.blocks)):
            spot = Spot(self.comm.rank, block, self.root)
            if self.collective.ends(spot):
                if algorithm == "mpi" and in_place and self.collective.name == "reduce_scatter":
                    part = result[: self.count]  # MPI leaves it at the front
                wrong += int(np.count_nonzero(part != self._expected(spot)))
        return wrong

    def _block(self, pattern: np.ndarray, block: int) -> np.ndarray:
        return np.tile(np.roll(pattern, -block * self.count), -(-self.count // _PERIOD))[: self.count]

    def _expected(self, spot: Spot) -> np.ndarray:
        source = self.collective.source(spot)
        if source != EVERY_RANK:
            return self._block(self._patterns[source], spot.rank if self.collective.transposes else spot.block)
        patterns = self._patterns.astype(np.float32) if self.dtype.name in HALVES else self._patterns
        if self.op in ("land", "lor"):
            patterns = patterns != 0
        total = reduce(_FOLDS[self.op], patterns)
        if self.op == "avg":
            total = (total.real if self.dtype.name in COMPLEXES else total) / self.comm.size
        return self._block(total.astype(self.dtype), spot.block)

"""The arrays of one benchmark case, the calls on them, and the result they must give."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the name "bfloat16")
import numpy as np

from ringcoll.communicator import Communicator
from ringcoll.kernels.operations import COMPLEXES, HALVES, LOCATING
from ringcoll.runtime.team.mpi import MPI
from ringcoll.schedule.collectives import COLLECTIVES, Spot
from ringcoll.schedule.compression import EXACT, LEAST_DEFAULT_BYTES, can_compress, require_compression

_PERIOD = 1009  # a prime, so that a chunk in the wrong place shows
_FOLDS: dict[str, np.ufunc] = {
    "sum": np.add, "avg": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum,
    "band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor,
    "land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor,
}  # fmt: skip
_ROUNDINGS = {"bfloat16": 2**-8, "float16": 2**-11, "int8": 1 / 254}
_LOGICAL = ("land", "lor", "lxor")
_MPI_METHODS = {
    "all_reduce": "Allreduce", "reduce_scatter": "Reduce_scatter_block", "all_gather": "Allgather",
    "all_to_all": "Alltoall", "reduce": "Reduce", "gather": "Gather", "scatter": "Scatter",
    "scan": "Scan", "exclusive_scan": "Exscan",
}  # fmt: skip
_MPI_PAIRS = {
    "int16": "SHORT_INT", "int32": "TWOINT", "int64": "LONG_INT", "float32": "FLOAT_INT", "float64": "DOUBLE_INT",
}  # fmt: skip


def mpi_can_run(collective: str, element: str, op: str) -> bool:
    if not COLLECTIVES[collective].reduces:
        return True
    if op in LOCATING:
        return element in _MPI_PAIRS
    return element not in HALVES and op != "avg" and (element != "bool" or op in _LOGICAL)


class Buffers:
    """`size` is the whole buffer's bytes, rounded to whole elements in equal blocks.

    Under `minloc` and `maxloc` an element is a record of a value and an int32 index, laid out as in MPI's pair types.
    """

    def __init__(
        self,
        comm: Communicator,
        collective: str,
        size: int,
        element: str,
        op: str,
        root: int,
        compress: str | None = None,
    ) -> None:
        self.comm, self.collective, self.op, self.root = comm, COLLECTIVES[collective], op, root
        by_default = can_compress(collective, element, op) and size >= LEAST_DEFAULT_BYTES
        self.compress = compress or (comm._settings.compress if by_default else EXACT)
        require_compression(self.compress, collective, element, op)
        self.element, locates = element, op in LOCATING
        self.dtype = np.dtype([("value", element), ("index", np.int32)], align=True) if locates else np.dtype(element)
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
        if op in _LOGICAL and self.collective.prefix:  # MPI leaves a fold of one rank as it is, not as 0 or 1
            values %= 2
        self._patterns = values.astype(self.dtype)
        if locates:
            self._patterns["index"] = random.integers(0, 1000, values.shape)

    def arrays(self, in_place: bool) -> tuple[Any, Any]:
        """The input and the output. Only the root has a scatter's input, or the output of a gather or a reduce."""
        source, target = self._buffer, self._buffer if in_place else self._separate
        own = slice(self.comm.rank * self.count, (self.comm.rank + 1) * self.count)
        name, is_root = self.collective.name, self.comm.rank == self.root
        x = source[own] if name in ("all_gather", "gather") else source
        out = target[own] if name in ("reduce_scatter", "scatter") else target
        return x if is_root or name != "scatter" else None, out if is_root or name not in ("gather", "reduce") else None

    def clear(self) -> None:
        """Zeros stay finite however often they are summed in place."""
        self._buffer.view(np.uint8).fill(0)

    def call(self, algorithm: Any, in_place: bool) -> Callable[[], object]:
        x, out = self.arrays(in_place)
        if algorithm == "mpi":
            return self._mpi_call(x, out, in_place)
        keywords = {"algorithm": algorithm, "out": out}
        if self.collective.reduces:
            keywords["op"] = self.op
        if can_compress(self.collective.name, self.element, self.op):
            keywords["compress"] = self.compress
        if self.collective.rooted:
            keywords["root"] = self.root
        if self.collective.name == "broadcast":
            del keywords["out"]
        if self.collective.exclusive:
            return partial(self.comm.scan, x, exclusive=True, **keywords)
        return partial(getattr(self.comm, self.collective.name), x, **keywords)

    def _mpi_buffer(self, array: np.ndarray | None) -> Any:
        if array is None:
            return None
        if self.op in LOCATING:
            return [array.view(np.uint8), getattr(MPI, _MPI_PAIRS[self.element])]
        return array if self.collective.reduces else array.view(np.uint8)

    def _mpi_call(self, x: Any, out: Any, in_place: bool) -> Callable[[], object]:
        world, name = MPI.COMM_WORLD, self.collective.name
        x, out = self._mpi_buffer(x), self._mpi_buffer(out)
        if name == "broadcast":
            return partial(world.Bcast, x, self.root)
        if in_place and (not self.collective.rooted or world.rank == self.root):
            if name == "scatter":
                out = MPI.IN_PLACE
            else:
                x, out = MPI.IN_PLACE, x if name == "reduce_scatter" else out
        op = [getattr(MPI, self.op.upper())] if self.collective.reduces else []
        root = [self.root] if self.collective.rooted else []
        return partial(getattr(world, _MPI_METHODS[name]), x, out, *op, *root)

    def count_wrong(self, algorithm: Any, in_place: bool) -> int:
        """Run once on real data. Returns the number of wrong elements on this rank."""
        self.fill()
        self.call(algorithm, in_place)()
        return self.check(algorithm, in_place)

    def fill(self) -> None:
        self._separate.view(np.uint8).fill(0)
        for block, part in enumerate(np.split(self._buffer, self.blocks)):
            starts = self.collective.starts(Spot(self.comm.rank, block, self.root))
            part[:] = self._block(self._patterns[self.comm.rank], block) if starts else 0

    def check(self, algorithm: Any, in_place: bool) -> int:
        """The wrong elements on this rank, after `fill` and a call."""
        result = self._buffer if in_place else self._separate
        wrong = 0
        for block, part in enumerate(np.split(result, self.blocks)):
            spot = Spot(self.comm.rank, block, self.root)
            if self.collective.ends(spot):
                if algorithm == "mpi" and in_place and self.collective.name == "reduce_scatter":
                    part = result[: self.count]  # MPI leaves it at the front
                expected = self._expected(spot)
                if self.compress == EXACT or algorithm == "mpi":
                    wrong += int(np.count_nonzero(part != expected))
                else:
                    wrong += int(np.count_nonzero(~(abs(part.astype(float) - expected.astype(float)) <= self._bound())))
        return wrong

    def _bound(self) -> float:
        """The manual's, with one more rounding for a result of 16 bits."""
        growth = (1 + _ROUNDINGS[self.compress]) ** self.comm.size * (1 + _ROUNDINGS.get(self.element, 0)) ** 2 - 1
        return growth * float(self._patterns.max()) * (1 if self.op == "avg" else self.comm.size)

    def _block(self, pattern: np.ndarray, block: int) -> np.ndarray:
        return np.tile(np.roll(pattern, -block * self.count), -(-self.count // _PERIOD))[: self.count]

    def _expected(self, spot: Spot) -> np.ndarray:
        patterns = self._patterns[self.collective.contributors(spot, self.comm.size)]
        if self.collective.reduces:
            return self._block(self._folded(patterns), spot.block)
        return self._block(patterns[0], spot.rank if self.collective.transposes else spot.block)

    def _folded(self, patterns: np.ndarray) -> np.ndarray:
        if self.op in LOCATING:
            values = patterns["value"].astype(np.int64)
            order = np.lexsort((patterns["index"], values if self.op == "minloc" else -values), axis=0)
            return np.take_along_axis(patterns, order[:1], axis=0)[0]
        if self.element in HALVES:
            patterns = patterns.astype(np.float32)
        total = reduce(_FOLDS[self.op], patterns != 0 if self.op in _LOGICAL else patterns)
        if self.op == "avg":
            total = (total.real if self.element in COMPLEXES else total) / len(patterns)
        return total.astype(self.dtype)

"""Where the bytes of an MPI datatype lie, worked out from the calls that made it."""

from typing import Any, NamedTuple

import numpy as np

from ringcoll.runtime.team.mpi import MPI

_INT_BYTES = 4  # of the index in MPI's pair types


class TypeMap(NamedTuple):
    """`runs` has an offset and a length in each row. `axes` repeat them: a count and a stride, innermost first."""

    runs: np.ndarray
    axes: tuple[tuple[int, int], ...] = ()

    def repeated(self, count: int, stride: int) -> "TypeMap":
        if count == 1:
            return self
        if count == 0 or not len(self.runs):
            return _NOTHING
        if not self.axes and len(self.runs) == 1 and self.runs[0, 1] == stride:
            return TypeMap(self.runs * [1, count])
        if self.axes and stride == self.axes[-1][0] * self.axes[-1][1]:
            return TypeMap(self.runs, (*self.axes[:-1], (count * self.axes[-1][0], self.axes[-1][1])))
        return TypeMap(self.runs, (*self.axes, (count, stride)))

    def shifted(self, offset: int) -> "TypeMap":
        return TypeMap(self.runs + np.array([offset, 0]), self.axes)

    def at(self, offsets: Any) -> "TypeMap":
        """A copy at each offset."""
        shifts = np.asarray(offsets, np.int64).reshape(-1, 1, 1) * [1, 0]
        return _joined([(self.flat() + shifts).reshape(-1, 2)])

    def flat(self) -> np.ndarray:
        runs = self.runs
        for count, stride in self.axes:
            runs = (runs + np.arange(count).reshape(-1, 1, 1) * [stride, 0]).reshape(-1, 2)
        return runs


_NOTHING = TypeMap(np.empty((0, 2), np.int64))


def _joined(parts: list[np.ndarray]) -> TypeMap:
    """These runs in turn, with those that touch made one."""
    runs = np.concatenate([_NOTHING.runs, *parts])
    runs = runs[runs[:, 1] > 0]
    if not len(runs):
        return _NOTHING
    firsts = np.flatnonzero(np.r_[True, runs[1:, 0] != runs[:-1].sum(axis=1)])
    return TypeMap(np.column_stack([runs[firsts, 0], np.add.reduceat(runs[:, 1], firsts)]))


def _blocks(item: TypeMap, extent: int, lengths: Any, offsets: Any) -> TypeMap:
    """So many items at each offset."""
    lengths, offsets = np.broadcast_arrays(np.asarray(lengths, np.int64), np.asarray(offsets, np.int64))
    if not item.axes and len(item.runs) == 1 and item.runs[0, 1] == extent:
        return _joined([np.column_stack([offsets + item.runs[0, 0], lengths * extent])])
    within = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return item.at(np.repeat(offsets, lengths) + within * extent)


def _subarray(item: TypeMap, stride: int, given: dict[str, Any]) -> TypeMap:
    axes = list(zip(given["sizes"], given["subsizes"], given["starts"]))
    for size, length, start in reversed(axes) if given["order"] == MPI.ORDER_C else axes:
        item, stride = item.repeated(length, stride).shifted(start * stride), stride * size
    return item


def _distributed(item: TypeMap, stride: int, given: dict[str, Any]) -> TypeMap:
    """One rank's part of an array on a grid of ranks. The grid is in C order, whatever the array's is."""
    place = np.unravel_index(given["rank"], given["psizes"])
    axes = list(zip(given["gsizes"], given["distribs"], given["dargs"], given["psizes"], place))
    for size, how, block, ranks, own in reversed(axes) if given["order"] == MPI.ORDER_C else axes:
        if how == MPI.DISTRIBUTE_NONE:
            block, ranks, own = size, 1, 0
        elif block == MPI.DISTRIBUTE_DFLT_DARG:
            block = 1 if how == MPI.DISTRIBUTE_CYCLIC else -(-size // ranks)
        indices = np.arange(size)
        item, stride = item.at(indices[indices // max(block, 1) % ranks == own] * stride), stride * size
    return item


def _named(datatype: MPI.Datatype) -> TypeMap:
    """Only a pair of a value and an index can have a gap, and its index comes last."""
    size, (first, span) = datatype.size, datatype.Get_true_extent()
    if size == span or not size:
        return _joined([np.array([[first, size]])])
    return TypeMap(np.array([[0, size - _INT_BYTES], [span - _INT_BYTES, _INT_BYTES]]))


def _derived(base: MPI.Datatype, combiner: str, given: dict[str, Any]) -> TypeMap:
    if combiner == "STRUCT":
        fields = zip(given["blocklengths"], given["displacements"], given["datatypes"])
        return _joined([type_map(kind).repeated(n, kind.extent).shifted(at).flat() for n, at, kind in fields])
    item, extent = type_map(base), base.extent
    unit = 1 if combiner.startswith("H") else extent
    match combiner.removeprefix("H"):
        case "CONTIGUOUS":
            return item.repeated(given["count"], extent)
        case "VECTOR":
            return item.repeated(given["blocklength"], extent).repeated(given["count"], given["stride"] * unit)
        case "INDEXED" | "INDEXED_BLOCK":
            lengths = given.get("blocklengths", given.get("blocklength"))
            return _blocks(item, extent, lengths, np.array(given["displacements"], np.int64) * unit)
        case "SUBARRAY":
            return _subarray(item, extent, given)
        case "DARRAY":
            return _distributed(item, extent, given)
    return item  # a duplicate, or resized


def type_map(datatype: MPI.Datatype) -> TypeMap:
    if datatype.is_predefined:
        return _named(datatype)
    base, combiner, given = datatype.decode()
    try:
        return _named(datatype) if combiner == "VALUE_INDEX" else _derived(base, combiner, given)
    finally:
        for part in given.get("datatypes", [base]):  # MPI has given out new references to these
            if part and not part.is_predefined:
                part.Free()

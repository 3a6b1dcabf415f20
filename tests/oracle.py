"""What a collective must give, from NumPy alone. Every rank can make every rank's input."""

from functools import partial, reduce

import ml_dtypes
import numpy as np

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [*HALVES, np.dtype(np.float32), np.dtype(np.float64)]
COMPLEXES = [np.dtype(np.complex64), np.dtype(np.complex128)]
FOLDS = {
    "sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "avg": np.add,
    "band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor, "land": np.logical_and, "lor": np.logical_or,
    "lxor": np.logical_xor,
}  # fmt: skip
KINDS = [
    *((dtype, op) for dtype in [np.dtype(bool), *INTEGERS] for op in FOLDS if op != "avg"),
    *((dtype, op) for dtype in FLOATS for op in ("sum", "prod", "min", "max", "avg")),
    *((dtype, op) for dtype in COMPLEXES for op in ("sum", "prod", "avg")),
]


def inputs(ranks, shape, dtype=np.float32, op="sum", seed=0):
    """One array a rank, with values whose reduction is exact in any order."""
    random, dtype, shape = np.random.default_rng(seed), np.dtype(dtype), (ranks, *np.atleast_1d(shape).astype(int))
    if dtype.kind in "iu":
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return values * (random.random(shape) < 0.5 ** (1 / ranks if op == "land" else 1)) if op[0] == "l" else values
    if dtype.kind == "b":
        return random.random(shape) < random.random(shape[1:]) ** 0.2
    if op == "prod":
        return random.choice([1, -1, 1j, 1 + 1j] if dtype.kind == "c" else [1, -1, 2, 0.5], shape).astype(dtype)
    values = random.integers(-100, 100, shape, np.int8).astype(dtype)
    return values + 1j * np.roll(values, 1) if dtype.kind == "c" else values


def reduced(arrays, op="sum"):
    dtype = arrays.dtype
    wide = arrays.astype(np.float32) if dtype in HALVES else arrays != 0 if op in ("land", "lor", "lxor") else arrays
    total = np.array(reduce(FOLDS[op], wide))
    if op == "avg":
        total = (total.view(total.real.dtype) / len(arrays)).view(total.dtype)
    with np.errstate(over="ignore"):
        return total.astype(dtype)


def identity(dtype, op):
    if op in ("min", "max") and dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    if op in ("min", "max"):
        return op == "min" if dtype.kind == "b" else np.inf if op == "min" else -np.inf
    return ~np.zeros((), dtype) if op == "band" else int(op in ("prod", "land"))


def scanned(arrays, rank, op="sum", exclusive=False):
    lower = arrays[: rank + (not exclusive)]
    return reduced(lower, op) if len(lower) else np.full(arrays.shape[1:], identity(arrays.dtype, op), arrays.dtype)


def located(records, op):
    """`minloc` or `maxloc` over axis 0. A NaN beats any number, and a tie goes to the lower index."""
    value, index = records.dtype.names
    best = records[0].copy()
    for other in records[1:]:
        new, old = other[value], best[value]
        is_nan, was_nan = new != new, old != old
        beats = (new < old if op == "minloc" else new > old) | is_nan & ~was_nan
        wins = beats | ((new == old) | is_nan & was_nan) & (other[index] < best[index])
        best[wins] = other[wins]
    return best


def method_of(comm, collective):
    return partial(comm.scan, exclusive=True) if collective == "exclusive_scan" else getattr(comm, collective)


def input_and_result(collective, arrays, rank, op="sum", root=0):
    """What one rank passes, and what it must get. Axis 0 of each rank's array must divide among the ranks."""
    own, blocks = arrays[rank], np.split(arrays, len(arrays), axis=1)
    match collective:
        case "all_reduce" | "reduce":
            return own, reduced(arrays, op)
        case "reduce_scatter":
            return own, reduced(blocks[rank], op)
        case "scan" | "exclusive_scan":
            return own, scanned(arrays, rank, op, collective != "scan")
        case "scatter":
            return own, blocks[rank][root]
        case "all_gather" | "gather":
            return blocks[0][rank], np.concatenate(blocks[0])
        case "all_to_all":
            return own, np.concatenate(blocks[rank])
        case "broadcast":
            return own, arrays[root]


def assert_equal(actual, expected, note=""):
    assert actual.dtype == expected.dtype, f"{note}: {actual.dtype} is not {expected.dtype}"
    assert actual.shape == expected.shape, f"{note}: {actual.shape} is not {expected.shape}"
    assert np.array_equal(actual, expected), f"{note}: {actual} is not {expected}"

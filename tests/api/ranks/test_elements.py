"""Scalars, the types that can only be moved, and the records of `minloc` and `maxloc`."""

import ml_dtypes
import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from mpi4py import MPI
from oracle import assert_equal, input_and_result, located

import ringcoll

MOVED = [
    np.dtype([("id", "u1"), ("position", "f8", 3), ("name", "S2")]),
    np.dtype([("flag", "?"), ("inner", [("mass", ">f4"), ("label", "U2")])], align=True),
    *map(np.dtype, ("S5", "U3", "V7", "M8[ns]", "m8[s]", np.longdouble, np.clongdouble, ml_dtypes.float8_e4m3fn)),
]
PAIRS = [
    np.dtype([("value", value), ("index", index)], align=align)
    for value, index in [("f8", "i4"), ("f4", "i8"), ("i2", "i4"), ("u8", "u1"), ("f2", "i2"), (">f8", ">i4")]
    for align in (False, True)
]


def assert_same(actual, expected):
    assert type(actual) is type(expected) and actual == expected, f"{actual!r} is not {expected!r}"


@pytest.mark.parametrize("kind", [int, float, complex, np.int8, np.uint64, np.float16, np.float64, ml_dtypes.bfloat16])
def test_a_scalar_gives_a_scalar_of_its_type(comm, kind):
    n, r = comm.size, comm.rank
    x, total = kind(r % 3), sum(rank % 3 for rank in range(n))
    assert_same(comm.all_reduce(x), kind(total))
    assert_same(comm.all_reduce(x, async_op=True).wait(), kind(total))
    assert_same(comm.reduce(x, root=n - 1), kind(total) if r == n - 1 else None)
    assert_same(comm.broadcast(x, n - 1), kind((n - 1) % 3))
    assert_same(comm.scan(x, exclusive=True), kind(sum(rank % 3 for rank in range(r))))
    assert_same(x, kind(r % 3))
    everyones = np.array([kind(rank % 3) for rank in range(n)])
    assert_equal(comm.all_gather(x), everyones)
    assert_equal(comm.all_gather(x, counts="auto"), everyones)
    gathered = comm.gather(x)
    assert gathered is None if r else np.array_equal(gathered, everyones)


def test_other_scalars(comm):
    n, r = comm.size, comm.rank
    assert comm.all_reduce(r == n - 1, "lor") is True
    assert comm.all_reduce(True, "lxor") is bool(n % 2)
    assert_same(comm.all_reduce(r + 1, MPI.LXOR), n % 2)
    assert_same(comm.broadcast(np.datetime64("2001-02-03") + r), np.datetime64("2001-02-03"))
    out = np.zeros(())
    assert comm.all_reduce(1.5, out=out) is out and out == 1.5 * n
    with pytest.raises((TypeError, ValueError)):
        comm.all_reduce(1 << 70)
    with pytest.raises(ValueError, match="no axis"):
        comm.reduce_scatter(1.0)


@pytest.mark.parametrize("dtype", MOVED, ids=str)
@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_any_type_moves_byte_for_byte(comm, algorithm, dtype):
    n, r = comm.size, comm.rank
    for rows in (1, 9001):
        arrays = np.random.default_rng(0).integers(0, 256, (n, n * rows, dtype.itemsize), np.uint8)
        for collective in ("broadcast", "all_gather", "gather", "scatter", "all_to_all"):
            given, expected = input_and_result(collective, arrays, r)
            keywords = {"out": np.zeros(rows, dtype)} if collective == "scatter" else {}
            result = getattr(comm, collective)(given.copy().view(dtype)[:, 0], algorithm=algorithm, **keywords)
            if collective != "gather" or r == 0:
                assert result.dtype == dtype and result.shape == expected.shape[:1], collective
                assert result.tobytes() == expected.tobytes(), collective


def test_records_with_counts(comm):
    n, r = comm.size, comm.rank
    records = np.zeros(sum(range(n)), MOVED[0])
    records["id"], records["name"] = r, np.repeat(np.arange(n), np.arange(n))
    arrived = comm.all_to_all(records, send_counts=range(n))
    assert arrived["id"].tolist() == np.repeat(range(n), r).tolist() and (arrived["name"] == b"%d" % r).all()
    assert_equal(comm.all_gather(np.array(["né"] * r, "U2"), counts="auto"), np.array(["né"] * len(records), "U2"))


def test_types_that_are_refused(comm):
    for dtype in (object, [("id", "i4"), ("payload", object)], np.dtypes.StringDType()):
        with pytest.raises(TypeError, match="not supported"):
            comm.all_gather(np.zeros(2, dtype))
    for dtype in MOVED:
        with pytest.raises(TypeError, match="not supported in a reduction"):
            comm.all_reduce(np.zeros(2, dtype), "max")
    for dtype, op in [("f8", "minloc"), (PAIRS[0], "min"), ("f8,f8", "maxloc"), ("f8,i4,i4", "minloc"), ("f4", "lxor")]:
        with pytest.raises(TypeError, match=r"does not apply|not supported"):
            comm.all_reduce(np.zeros(2, dtype), op)


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(("usual", "odd"), [("M8[s]", "M8[ms]"), ("S4", "U1"), ("f4,i4", "i4,f4")])
def test_types_of_one_size_are_told_apart(transport, usual, odd):
    with pytest.raises(ringcoll.MismatchError, match="type"), ringcoll.Communicator(timeout=30) as comm:
        comm.all_gather(np.zeros(3, odd if comm.rank else usual))


def pairs(ranks, count, dtype):
    """So few values that most elements have ties, and indices that do not follow the ranks."""
    random, records, kind = np.random.default_rng(0), np.zeros((ranks, count), dtype), dtype[0].kind
    if kind == "f":
        values = np.array([-np.inf, -2.5, -1, 0, 3, np.inf])
    else:
        values = np.array([np.iinfo(dtype[0]).min, 1, np.iinfo(dtype[0]).max], dtype[0])
    records["value"] = random.choice(values, records.shape)
    records["index"] = random.integers(-100 if dtype[1].kind == "i" else 0, 128, records.shape)
    return records


@every_algorithm("all_reduce")
def test_minloc_and_maxloc(comm, algorithm):
    for turn, dtype in enumerate(PAIRS):
        records = pairs(comm.size, 211 if turn else 20_011, dtype)
        for op in ("minloc", "maxloc"):
            result = comm.all_reduce(records[comm.rank].copy(), op, algorithm=algorithm)
            assert_equal(result, located(records, op), f"{op} of {dtype}")


@pytest.mark.parametrize("algorithm", ["ring", "direct"])
def test_locating_in_the_other_reductions(comm, algorithm):
    n, r, records = comm.size, comm.rank, pairs(comm.size, 301, PAIRS[0])
    x, least = records[r], located(records, "minloc")
    assert_equal(comm.reduce_scatter(x, MPI.MINLOC, algorithm=algorithm), np.array_split(least, n)[r])
    result = comm.reduce(x.copy(), "minloc", algorithm=algorithm)
    assert result is None if r else np.array_equal(result, least)
    assert_equal(comm.scan(x.copy(), MPI.MAXLOC, algorithm=algorithm), located(records[: r + 1], "maxloc"))
    identity = np.full(301, np.array((np.inf, 2**31 - 1), x.dtype))
    before = comm.scan(x.copy(), "minloc", exclusive=True, algorithm=algorithm)
    assert_equal(before, located(records[:r], "minloc") if r else identity)


@pytest.mark.parametrize("op", ["minloc", "maxloc"])
def test_a_nan_wins_and_zeros_tie(comm, op):
    n, r = comm.size, comm.rank
    x = np.array([(np.nan if r == n - 1 else r, r), (-0.0 if r % 2 else 0.0, n - r), (np.nan, n - r)], PAIRS[0])
    result = comm.all_reduce(x, op)
    assert result["index"].tolist() == [n - 1, 1, 1]
    assert np.isnan(result["value"]).tolist() == [True, False, True]


def test_one_record_as_a_scalar(comm):
    record = np.array([(-comm.rank, comm.rank)], PAIRS[0])[0]
    assert comm.all_reduce(record, "minloc").item() == (1 - comm.size, comm.size - 1)
    assert record.item() == (-comm.rank, comm.rank)

import ml_dtypes
import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from mpi4py import MPI
from oracle import KINDS, assert_equal, inputs, reduced


@every_algorithm("all_reduce")
def test_every_type_and_operation(comm, algorithm):
    thinning = 1 if comm.size <= 5 or algorithm == "auto" else 11
    for dtype, op in KINDS[len(algorithm) % thinning :: thinning]:
        arrays = inputs(comm.size, 347, dtype, op)
        result = comm.all_reduce(arrays[comm.rank].copy(), op, algorithm=algorithm)
        assert_equal(result, reduced(arrays, op), f"{dtype} {op}")


@every_algorithm("all_reduce")
def test_every_rank_and_every_repeat_gets_the_same_bits(comm, algorithm, everyones):
    random = np.random.default_rng(comm.rank)
    cancelling = np.full(101, [1e8, 1, -1e8, 1][comm.rank % 4], np.float32)
    zeros = random.choice(np.array([0.0, -0.0], np.float32), 101)
    payloads = (0x7FC00000 + random.integers(1, 1000, 101)).astype(np.uint32).view(np.float32)
    noise = random.standard_normal(5003).astype(np.float32)
    cases = [(cancelling, "sum"), (zeros, "min"), (zeros, "max"), (payloads, "sum"), (noise, "sum")]
    cases += [(noise.astype(np.float16), "avg"), (noise[1:].view(np.complex64), "prod")]
    first, second = ([comm.all_reduce(x.copy(), op, algorithm=algorithm).tobytes() for x, op in cases] for _ in "12")
    assert first == second
    assert all(theirs == first for theirs in everyones(first))


@every_algorithm("all_reduce")
def test_16_bit_floats_round_once(comm, algorithm):
    for count in (33, 200_003):
        x = np.full(count, 1 if comm.rank else 256, ml_dtypes.bfloat16)
        expected = np.full(count, 255 + comm.size, np.float32).astype(x.dtype)
        assert_equal(comm.all_reduce(x, algorithm=algorithm), expected)
    x = np.full(33, 40000, np.float16)
    assert (comm.all_reduce(x, "avg", algorithm=algorithm) == 40000).all()


@every_algorithm("all_reduce")
def test_nan_on_any_rank_wins(comm, algorithm):
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
        for op in ("min", "max"):
            x = np.where(np.arange(299) % comm.size == comm.rank, np.nan, 1).astype(dtype)
            assert np.isnan(comm.all_reduce(x, op, algorithm=algorithm)).all()


@every_algorithm("all_reduce")
def test_integers_wrap_and_compare_as_in_numpy(comm, algorithm):
    total = comm.all_reduce(np.full(9, 30000, np.int16), algorithm=algorithm)
    assert (total == (30000 * comm.size + 2**15) % 2**16 - 2**15).all()
    x = np.full(9, 2**63 + comm.rank if comm.rank else 5, np.uint64)
    assert (comm.all_reduce(x, "min", algorithm=algorithm) == 5).all()


def test_mpi_constants_give_what_mpi_gives(comm):
    x = inputs(comm.size, 50, np.int32)[comm.rank]
    for op in (MPI.SUM, MPI.MAX, MPI.BXOR):
        expected = np.empty_like(x)
        MPI.COMM_WORLD.Allreduce(x, expected, op)
        assert_equal(comm.all_reduce(x.copy(), op), expected)


@pytest.mark.parametrize(
    ("dtype", "op", "error"),
    [
        (np.float32, "band", TypeError),
        (np.complex64, "max", TypeError),
        (np.int32, "avg", TypeError),
        (np.int32, MPI.MAXLOC, TypeError),
        (np.int32, None, TypeError),
        (np.int32, "mean", ValueError),
    ],
)
def test_wrong_operation(comm, dtype, op, error):
    x = np.ones(4, dtype)
    with pytest.raises(error, match="sum"):
        comm.all_reduce(x, op)
    assert (x == 1).all()

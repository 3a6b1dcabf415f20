"""Compressed sums, against exact ones in float64. With RINGCOLL_TRANSPORT=mpi each rank counts as a host."""

import os
import zlib

import ml_dtypes
import numpy as np
import pytest
from api.ranks.matrix import algorithms
from mpi4py import MPI
from scipy.ndimage import maximum_filter1d

import ringcoll

ROUNDINGS = {"bfloat16": 2**-8, "float16": 2**-11, "int8": 1 / 254, "float32": 2**-24, "float64": 2**-24}
EACH = pytest.mark.parametrize("compress", ["bfloat16", "float16", "int8"])
RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


@pytest.fixture(scope="module", autouse=True)
def hosts():
    with pytest.MonkeyPatch.context() as patch:
        if "EXPECTED_HOSTS" not in os.environ:
            patch.setenv("RINGCOLL_TRANSPORT", "mpi")
        yield


@pytest.fixture(scope="module")
def comm(hosts):
    with ringcoll.Communicator(timeout=100) as communicator:
        yield communicator


def normals(count, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=(SIZE, count)).astype(dtype)


def bound(arrays, compress):
    """The manual's."""
    sizes = abs(arrays.astype(float))
    sizes = maximum_filter1d(sizes, 511, axis=1) if compress == "int8" else sizes
    growth = (1 + ROUNDINGS[compress]) ** SIZE * (1 + ROUNDINGS[arrays.dtype.name]) ** SIZE - 1
    return growth * sizes.sum(0) + SIZE * 2.0**-24


@EACH
@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter"])
@pytest.mark.parametrize("seed", range(3))
def test_every_rank_gets_the_same_bits_inside_the_bound(comm, everyones, collective, compress, seed):
    chance, own = np.random.default_rng([seed, len(compress)]), np.random.default_rng([seed, RANK])
    for algorithm in algorithms(collective):
        dtype = np.dtype(chance.choice([np.float32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]))
        count, op = int(400_000 ** chance.random()), str(chance.choice(["sum", "avg"]))
        arrays = (normals(count, seed) * 10 ** chance.uniform(-2, 2, count)).astype(dtype)
        x = np.repeat(arrays[RANK], 2)[::2] if own.random() < 0.3 else arrays[RANK].copy()
        out = np.empty(count, dtype) if own.random() < 0.5 and collective == "all_reduce" else None
        result = getattr(comm, collective)(x, op, out=out, algorithm=algorithm, compress=compress)
        exact, limit = (
            each / (SIZE if op == "avg" else 1) for each in (arrays.astype(float).sum(0), bound(arrays, compress))
        )
        if collective == "all_reduce":
            assert len(set(everyones(zlib.crc32(result.tobytes())))) == 1, algorithm
        else:
            exact, limit = np.array_split(exact, SIZE)[RANK], np.array_split(limit, SIZE)[RANK]
        assert (abs(result.astype(float) - exact) <= limit + 2.0**-24).all(), (algorithm, dtype, count, op)


@pytest.mark.parametrize(("compress", "share"), [("bfloat16", 0.5), ("float16", 0.5), ("int8", 0.254)])
def test_fewer_bytes_leave_the_host(comm, everyones, compress, share):
    def sent(**options):
        domains, before = comm.topology.domains, comm.stats()["bytes_to"]
        comm.all_reduce(np.ones(1 << 18, np.float32), **options)
        is_far = [domains[peer] != domains[RANK] or not domains[peer] for peer in range(SIZE)]
        is_far = is_far if "EXPECTED_HOSTS" in os.environ else [True] * SIZE
        return sum(everyones(sum(n - before[peer] for peer, n in comm.stats()["bytes_to"].items() if is_far[peer])))

    assert sent(compress=compress) / sent() == pytest.approx(share, rel=0.01)


@pytest.mark.parametrize("oddity", [np.nan, np.inf, 1e30])
def test_an_outlier_harms_only_its_own_block(comm, oddity):
    arrays, place = normals(50_000), 31_234
    exact = arrays.sum(0)
    arrays[SIZE - 1, place] = oddity
    result = comm.all_reduce(arrays[RANK], compress="int8")
    harmed = np.flatnonzero(~(abs(result - exact) < 0.1 * SIZE))
    assert place in harmed and harmed.max() - harmed.min() < 256
    assert np.isfinite(result[place]) == np.isfinite(oddity)


@EACH
@pytest.mark.parametrize("value", [0.0, 1e-44, 2.0**-10, 2.0**10])
def test_equal_values_of_any_size(comm, compress, value):
    result = comm.all_reduce(np.full(1000, value, np.float32), "avg", compress=compress, async_op=True).wait()
    np.testing.assert_allclose(result, value, rtol=1e-6, atol=1e-40)


@pytest.mark.skipif("EXPECTED_HOSTS" in os.environ, reason="it needs one host")
def test_nothing_is_compressed_inside_a_host(monkeypatch):
    monkeypatch.setenv("RINGCOLL_TRANSPORT", "auto")
    x = normals(70_000)[RANK]
    with ringcoll.Communicator() as comm:
        assert (comm.all_reduce(x.copy(), compress="int8") == comm.all_reduce(x)).all()


def test_the_variable_leaves_small_and_other_calls_exact(comm, monkeypatch):
    monkeypatch.setenv("RINGCOLL_COMPRESS", "int8")
    large, fast = normals(40_000)[RANK], ringcoll.accelerate(MPI.COMM_WORLD.Dup())
    with ringcoll.Communicator() as lossy:
        for x, options in [
            (large[:1000], {}),
            (large, {"op": "max"}),
            (large, {"compress": "none"}),
            (large.view("i4"), {}),
        ]:
            assert (lossy.all_reduce(x.copy(), **options) == comm.all_reduce(x.copy(), **options)).all()
        rounded = comm.all_reduce(large.copy(), compress="int8")
        assert (lossy.all_reduce(large.copy()) == rounded).all() and (rounded != comm.all_reduce(large.copy())).any()
    fast.Allreduce(MPI.IN_PLACE, large)
    fast.Free()
    assert (large == rounded).all()


def test_wrong_uses_are_refused_before_anything_changes(comm, monkeypatch):
    x = np.ones(5)
    for array, options, cause in [
        (x, {"compress": "int4"}, "compress must be one of"),
        (x, {"compress": ["int8"]}, "compress must be one of"),
        (x, {"compress": "int8", "op": "max"}, "not for max of float64"),
        (np.ones(5, int), {"compress": "int8"}, "not for sum of int64"),
    ]:
        with pytest.raises(ValueError, match=cause):
            comm.all_reduce(array, **options)
    with ringcoll.Communicator(reproducible=True) as exact, pytest.raises(ValueError, match="reproducible"):
        exact.all_reduce(x, compress="int8")
    assert (comm.all_reduce(x) == SIZE).all()
    monkeypatch.setenv("RINGCOLL_COMPRESS", "int8")
    with pytest.raises(ValueError, match="reproducible"):
        ringcoll.Communicator(reproducible=True)


def test_ranks_that_disagree_are_named(monkeypatch):
    with (
        ringcoll.Communicator() as comm,
        pytest.raises(ringcoll.MismatchError, match=r"(?s)on compress.*int8 on rank 0"),
    ):
        comm.all_reduce(np.ones(100_000), compress=None if RANK else "int8")
    monkeypatch.setenv("RINGCOLL_COMPRESS", "none" if RANK else "int8")
    with pytest.raises(ringcoll.MismatchError, match="on compress"):
        ringcoll.Communicator()


@pytest.mark.skipif("EXPECTED_HOSTS" in os.environ, reason="emulation needs one host")
def test_emulated_links_between_domains_carry_less(monkeypatch):
    monkeypatch.setenv("RINGCOLL_TRANSPORT", "auto")
    arrays = normals(1 << 16)
    with ringcoll.Communicator(topology=f"hbd:1+{SIZE - 1}", emulate=True) as comm:
        result = comm.all_reduce(arrays[RANK].copy(), algorithm="hierarchical", compress="int8")
        assert 0 < (abs(result - arrays.sum(0)) / bound(arrays, "int8")).max() <= 1
        assert RANK or sum(comm.stats()["bytes_to"].values()) == pytest.approx(0.254 * result.nbytes, rel=0.02)

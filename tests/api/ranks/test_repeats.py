"""A repeated call runs with no Python, and a call that only looks like an earlier one gets its own result."""

import gc
import inspect
import random
import sys
import weakref

import numpy as np
import pytest
from mpi4py import MPI
from oracle import assert_equal, inputs, reduced

import ringcoll
from ringcoll.algorithms import direct


def frames_entered(call):
    """The Python functions that `call` starts, but for those that see a long wait through."""
    names = []
    gc.disable()  # a collection may start finalisers
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return names[1 : names.index("supervise") if "supervise" in names else None]


def test_repeats_run_no_python(transport):
    comm = ringcoll.Communicator()
    n = comm.size
    x, y, wide, other, ones = np.zeros(1), np.zeros(1), np.zeros(n), np.zeros(n), np.ones(n, np.int32)
    fast = ringcoll.accelerate(MPI.COMM_WORLD.Dup())
    for call in [
        lambda: comm.all_reduce(x[:], "MAX".lower(), out=y[:], algorithm="ring"),
        lambda: comm.all_gather(x),
        lambda: comm.all_gather(x, counts=[1] * n, out=wide),
        lambda: comm.reduce_scatter(wide, counts=ones),
        lambda: comm.all_to_all(wide),
        lambda: comm.reduce(x, MPI.SUM, np.int64(n - 1), out=y),
        lambda: comm.broadcast(root=0, x=x),
        lambda: comm.barrier(),
        lambda: fast.Allreduce([x, 1, MPI.DOUBLE], (y, "d"), op=MPI.MIN),
        lambda: fast.Allgatherv(MPI.IN_PLACE, [wide, (ones, list(range(n))), MPI.DOUBLE]),
        lambda: fast.Alltoall(wide, other),
        lambda: fast.Reduce(x, y),
    ]:
        assert frames_entered(call)
        assert frames_entered(call) == []
    assert fast.stats()["accelerated"] == {"Allreduce": 2, "Allgatherv": 2, "Alltoall": 2, "Reduce": 2}
    fast.Free()
    comm.close()


def test_the_same_array_twice_and_then_two(comm):
    arrays = inputs(comm.size, 19)
    for _ in range(2):
        x, out = arrays[comm.rank].copy(), np.zeros(19, np.float32)
        assert_equal(comm.all_reduce(x, out=x), reduced(arrays))
        assert comm.all_reduce(x, out=(view := x[:])) is view
        x = arrays[comm.rank].copy()
        assert comm.all_reduce(x, out=out) is out
        assert comm.all_reduce(out=out, x=x) is out
        assert_equal(out, reduced(arrays))
        assert_equal(x, arrays[comm.rank])


@pytest.mark.parametrize("kind", [list, np.array, lambda rows: np.array(rows, object)], ids=["list", "array", "boxed"])
def test_counts_and_roots_that_change_in_place(comm, kind):
    n = comm.size
    arrays, counts, root = inputs(n, 3), kind([0] * n), np.array(0)
    for turn in [*range(n), *range(n)]:
        counts[:], root[...] = [3 * (rank == turn) for rank in range(n)], turn
        assert_equal(comm.reduce_scatter(arrays[comm.rank], counts=counts), reduced(arrays)[: counts[comm.rank]])
        assert_equal(comm.broadcast(arrays[comm.rank].copy(), root), arrays[turn])


def test_seeded_calls_that_differ_in_one_thing(comm):
    """More kinds than there are memos, so they displace each other too."""
    n, r, choose = comm.size, comm.rank, random.Random(7).choice
    options = {
        "shape": [(n,), (n, 1), (n, 2), (2 * n,), (n, 0)],
        "dtype": ["f4", "i4", "i8", ">i4"],
        "op": ["sum", "max", "min"],
        "root": [0, n - 1],
        "out": ["none", "apart", "same"],
        "method": ["all_reduce", "reduce", "all_to_all", "all_gather"],
    }
    case = {name: values[0] for name, values in options.items()}
    for seed in range(1500 if n == 2 else 150):
        name = choose(list(options))
        case[name] = choose(options[name])
        arrays = inputs(n, case["shape"], np.int8, seed=seed).astype(case["dtype"])
        x, method, rows = arrays[r].copy(), case["method"], len(arrays[r]) // n
        arguments = {"all_reduce": [case["op"]], "reduce": [case["op"], case["root"]]}.get(method, [])
        expected = reduced(arrays, case["op"])
        if method in ("all_gather", "all_to_all"):
            expected = np.concatenate(arrays if method == "all_gather" else arrays[:, r * rows :][:, :rows])
        out = None if case["out"] == "none" else x if case["out"] == "same" else np.zeros_like(x)
        if method == "all_gather" and out is not None:
            out = np.concatenate([x] * n, dtype=x.dtype)
            x = out[r * len(x) :][: len(x)] if case["out"] == "same" else x
        result = getattr(comm, method)(x, *arguments, out=out)
        if method == "reduce" and r != case["root"]:
            assert result is None
        else:
            assert np.array_equal(result, expected) and result.dtype == x.dtype, case
            assert out is None or result is out


def test_references_are_neither_kept_nor_lost(comm):
    x = np.zeros(comm.size)
    before = sys.getrefcount(x), sys.getrefcount(comm)
    results = [weakref.ref(comm.all_gather(x)) for _ in range(5)]
    for _ in range(5):
        comm.all_reduce(x)
        comm.all_reduce(x[::-1])
        with pytest.raises(TypeError):
            comm.all_reduce(x, no_such_keyword=1)
    assert (sys.getrefcount(x), sys.getrefcount(comm)) == before
    assert not any(result() is not None for result in results)
    assert comm.all_gather(x) is not comm.all_gather(x)


def test_methods_keep_their_signatures_and_can_be_overridden():
    class Doubling(ringcoll.Communicator):
        def all_reduce(self, x):
            self._state = "the subclass's own"
            return 2 * super().all_reduce(x)

    with Doubling() as comm:
        assert [comm.all_reduce(np.ones(1))[0] for _ in range(3)] == [2 * comm.size] * 3
        assert str(inspect.signature(comm.broadcast)) == "(x, root=0, *, algorithm='auto', async_op=False)"
        assert comm.broadcast.__doc__.startswith("Overwrite")


def test_an_algorithm_that_refers_to_its_communicator_does_not_keep_it():
    def use():
        comm = ringcoll.Communicator()

        def algorithm(program, group, data):
            assert comm.size == group.size
            direct.all_reduce(program, group, data)

        assert [comm.all_reduce(np.ones(1), algorithm=algorithm)[0] for _ in "12"] == [comm.size] * 2
        return weakref.ref(comm)

    reference = use()
    gc.collect()
    assert reference() is None


def test_fortran_order_of_a_type_that_dlpack_lacks():
    fast = ringcoll.accelerate(MPI.COMM_WORLD.Dup())
    x = np.asfortranarray(np.arange(6, dtype=np.longdouble).reshape(2, 3) + fast.rank)
    fast.Bcast(x)
    fast.Free()
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]]

"""No new length or counts enter Python, and a call that only looks like an earlier one gets its own result."""

import array
import ctypes
import gc
import inspect
import random
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from oracle import assert_equal, inputs, reduced

import ringcoll
from ringcoll.algorithms import direct
from ringcoll.api import interpreter
from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.layouts.python import Interpreter


def frames_entered(call, *arguments):
    """The Python functions that `call` starts, but for those that look into a long wait."""
    names = []
    gc.disable()  # a collection may start finalisers
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call(*arguments)
    finally:
        sys.setprofile(None)
        gc.enable()
    return names[1 : names.index("look") if "look" in names else None]


class Subclass(np.ndarray):
    pass


def test_a_new_length_or_new_counts_run_no_python(transport):
    comm, fast = ringcoll.Communicator(), ringcoll.accelerate(MPI.COMM_WORLD.Dup())
    n, r = comm.size, comm.rank
    x, y, numbers = np.zeros(64 * n), np.zeros(64 * n), array.array("d", [0] * 64)
    records, spaced = np.zeros(64, "f8,i4"), MPI.DOUBLE.Create_resized(0, 16).Commit()
    calls = [
        lambda k, rows, sent, due: comm.all_reduce(x[:k], "MAX".lower(), out=y[:k], algorithm="ring"),
        lambda k, rows, sent, due: comm.all_reduce(x[: 2 * k : 2]),
        lambda k, rows, sent, due: comm.all_reduce(x[:k].view(Subclass), async_op=True, algorithm="direct"),
        lambda k, rows, sent, due: comm.all_reduce(memoryview(numbers)[:k]),
        lambda k, rows, sent, due: comm.all_reduce(records[:k], "minloc"),
        lambda k, rows, sent, due: (comm.all_reduce(numbers), comm.all_reduce(np.float32(k)), comm.broadcast(k)),
        lambda k, rows, sent, due: comm.reduce(x[:k], MPI.SUM, np.int64(n - 1), out=y[:k]),
        lambda k, rows, sent, due: comm.scan(x[:k], exclusive=True),
        lambda k, rows, sent, due: comm.broadcast(root=0, x=records[:k]),
        lambda k, rows, sent, due: comm.all_gather(x[: rows[r]], counts=rows),
        lambda k, rows, sent, due: comm.all_gather(x[: rows[r]], counts="auto"),
        lambda k, rows, sent, due: comm.gather(x[: rows[r]], counts=rows),
        lambda k, rows, sent, due: comm.scatter(x[: sum(rows)], out=y[: rows[r]], counts=rows),
        lambda k, rows, sent, due: comm.reduce_scatter(x[: sum(rows)], counts=np.array(rows, np.int32)),
        lambda k, rows, sent, due: comm.all_to_all(x[: k * n]),
        lambda k, rows, sent, due: comm.all_to_all(x[: sum(sent)], send_counts=sent, recv_counts=due),
        lambda k, rows, sent, due: comm.all_to_all(x[: sum(sent)], send_counts=sent, out=y[: sum(due)]),
        lambda k, rows, sent, due: comm.all_to_all(x[: sum(sent)], send_counts=tuple(sent), algorithm="ring"),
        lambda k, rows, sent, due: comm.barrier(),
        lambda k, rows, sent, due: fast.Allreduce([x, k, MPI.DOUBLE], (y[:k], "d"), op=MPI.MIN),
        lambda k, rows, sent, due: fast.Bcast([x, k, spaced]),
        lambda k, rows, sent, due: fast.Allgatherv(MPI.IN_PLACE, [y, (rows, range(0, 64 * n, 64)), MPI.DOUBLE]),
        lambda k, rows, sent, due: fast.Gatherv(x[: rows[r]], [y, rows]),
        lambda k, rows, sent, due: fast.Alltoallv([x, sent], [y, due]),
    ]
    for number, call in enumerate(calls):
        for k in range(2, 9):
            counts = np.random.default_rng(k).integers(0, 2 * k, (n, n))
            entered = frames_entered(call, k, counts[0].tolist(), counts[r].tolist(), counts[:, r].tolist())
            assert k == 2 or entered[:1] in ([], ["start_monitor"]), (number, entered)  # the monitor thread may start
        comm.barrier()
    assert frames_entered(lambda: comm.all_reduce(x, "prod"))  # a kind of call that is new does enter it
    assert fast.stats()["accelerated"]["Alltoallv"] == 7
    fast.Free()
    comm.close()


def test_memory_is_flat_over_changing_counts(comm):
    n, chance = comm.size, np.random.default_rng(0)
    x, y = np.zeros(50 * n), np.zeros(50 * n)

    def resident_after(calls):
        for counts in chance.integers(0, 50, (calls, n, n)).tolist():
            sent, due = counts[comm.rank], [row[comm.rank] for row in counts]
            comm.all_to_all(x[: sum(sent)], out=y[: sum(due)], send_counts=sent, recv_counts=due)
            comm.all_gather(x[: counts[0][comm.rank]], counts=counts[0])
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])

    before = resident_after(10_000 // n**2)
    assert resident_after(10_000 // n**2) - before < 1024


def test_arrays_are_read_through_python_where_numpys_layout_is_unknown(comm, monkeypatch):
    assert interpreter.knows_array_layout()
    shifted = dict.fromkeys(["references", "type", "axes", "data", "shape", "strides", "base", "dtype", "flags"], int)
    monkeypatch.setattr(
        interpreter.ArrayObject, "from_address", type("Other", (Record,), {"__annotations__": shifted}).from_address
    )
    assert not interpreter.knows_array_layout()
    monkeypatch.undo()
    known = ctypes.c_int64.from_buffer(interpreter.interpreter(), Interpreter.c_fields["array_type"][0])
    monkeypatch.setattr(known, "value", 0)
    arrays = inputs(comm.size, (4, 6))
    assert "_describe" in frames_entered(lambda: comm.all_reduce(np.ones(1)))
    assert_equal(comm.all_reduce(arrays[comm.rank].copy()[:, ::2]), reduced(arrays)[:, ::2])
    assert_equal(comm.all_gather(arrays[comm.rank], counts=np.full(comm.size, 4)), np.concatenate(arrays))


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

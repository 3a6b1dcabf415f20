"""Derived datatypes, with MPI itself as the judge."""

import random

import numpy as np
import pytest
from mpi4py import MPI

from ringcoll.kernels.cache import static_record
from ringcoll.kernels.layouts.dropin import Dropin

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size


def noise(size):
    return np.random.default_rng(RANK).integers(0, 256, size, np.uint8)


def apart(chance, lengths, unit):
    """Displacements in any order, at which blocks of these lengths do not overlap."""
    starts, end = [0] * len(lengths), 0
    for index in chance.sample(range(len(lengths)), len(lengths)):
        starts[index] = end + chance.randrange(3) * unit
        end = starts[index] + lengths[index]
    return starts


def random_type(chance, depth):
    """Its bytes lie between zero and its extent, and none is listed twice."""
    if not depth:
        return chance.choice([MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE, MPI.SHORT_INT, MPI.DOUBLE_INT]).Dup()
    base, other = random_type(chance, depth - 1), random_type(chance, chance.randrange(depth))
    count, length, extent = chance.randint(1, 3), chance.randint(1, 3), base.extent
    lengths, order = [length, chance.randrange(3), count], chance.choice([MPI.ORDER_C, MPI.ORDER_F])
    spread = [chance.choice([MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC]) for _ in range(2)]
    makers = [
        lambda: base.Create_contiguous(count),
        lambda: base.Create_vector(count, length, length + chance.randrange(3)),
        lambda: base.Create_hvector(count, length, length * extent + 8),
        lambda: base.Create_indexed(lengths, apart(chance, lengths, 1)),
        lambda: base.Create_hindexed(lengths, apart(chance, [n * extent for n in lengths], 8)),
        lambda: base.Create_indexed_block(length, apart(chance, [length] * count, 1)),
        lambda: base.Create_hindexed_block(length, apart(chance, [length * extent] * count, 8)),
        lambda: base.Create_subarray([4, 2, 5], [count, 2, length], [1, 0, chance.randrange(3)], order),
        lambda: base.Create_darray(
            4, chance.randrange(4), [5, 4], spread, [MPI.DISTRIBUTE_DFLT_DARG] * 2, [2, 2], order
        ),
        lambda: MPI.Datatype.Create_struct([count, 1], apart(chance, [count * extent, other.extent], 8), [base, other]),
    ]
    made = chance.choice(makers)()
    whole = made.Create_resized(0, made.true_ub + chance.choice([0, 0, 8]))
    for part in (base, other, made):
        part.Free()
    return whole


@pytest.mark.parametrize("seed", range(40))
def test_random_types(compare, seed):
    """Packed bytes show their order. Each type is freed, so the next is likely to get its handle."""
    chance = random.Random(seed)
    datatype = random_type(chance, 1 + seed % 3).Commit()
    count = chance.choice([1, 2, 1 + 100_000 // datatype.extent])

    def typed(blocks=1):
        return [noise(blocks * count * datatype.extent), count, datatype]

    def packed(blocks=1):
        return [noise(blocks * count * datatype.size), MPI.PACKED]

    def sides(*forms):
        return [form[0] for form in forms], forms

    compare("Bcast", lambda: sides(typed()), root=seed % SIZE)
    compare("Allgather", lambda: sides(typed(), packed(SIZE)))
    compare("Alltoall", lambda: sides(typed(SIZE), typed(SIZE)))
    datatype.Free()


def slabs(shape, axis):
    """A datatype for each rank's share of an axis, as a parallel FFT makes them."""
    types = []
    for part in np.array_split(np.arange(shape[axis]), SIZE):
        sizes, starts = list(shape), [0] * len(shape)
        sizes[axis], starts[axis] = len(part), int(part[0])
        types.append(MPI.C_DOUBLE_COMPLEX.Create_subarray(shape, sizes, starts).Commit())
    return types


@pytest.mark.parametrize("shape", [(7, 5, 3), (50, 41, 33)])
def test_the_transpose_of_a_parallel_fft(fast, shape):
    whole = np.arange(np.prod(shape)).reshape(shape) * (1 + 2j)
    rows, columns = (np.array_split(whole, SIZE, axis)[RANK].copy() for axis in (0, 1))
    sent, received, out = slabs(rows.shape, 1), slabs(columns.shape, 0), np.zeros_like(columns)
    before = fast.stats()["accelerated"].get("Alltoallw", 0)
    fast.Alltoallw([rows, ([1] * SIZE, [0] * SIZE), sent], [out, received])
    assert np.array_equal(out, columns) and fast.stats()["accelerated"]["Alltoallw"] == before + 1
    for datatype in sent + received:
        datatype.Free()


def test_a_type_for_each_rank(compare):
    spaced = MPI.INT.Create_resized(0, 12).Commit()
    counts, starts = [(RANK + peer) % 3 * 2 for peer in range(SIZE)], [4 + 64 * peer for peer in range(SIZE)]

    def side(turn):
        return [noise(64 * SIZE), counts, starts[::-1], [(MPI.INT, spaced)[(turn + peer) % 2] for peer in range(SIZE)]]

    compare("Alltoallw", lambda: ([(out := side(RANK))[0]], (side(1), out)))
    compare("Alltoallw", lambda: ([(out := side(RANK))[0]], (MPI.IN_PLACE, out)))
    spaced.Free()


def test_no_items_of_a_null_type(fast):
    """MPICH takes this, and here only some ranks pass it."""
    counts, out = [int(peer == 0 or RANK == 0) for peer in range(SIZE)], np.full(SIZE, -1)
    layout = counts, [8 * peer for peer in range(SIZE)], [MPI.LONG if n else MPI.DATATYPE_NULL for n in counts]
    fast.Alltoallw([np.full(SIZE, RANK), *layout], [out, *layout])
    assert out.tolist() == [peer if counts[peer] else -1 for peer in range(SIZE)]


def test_a_type_is_read_once_and_its_duplicate_afresh(fast):
    keyval, column = static_record(Dropin).datatype_keyval, MPI.BYTE.Create_vector(4, 1, 4).Commit()
    layouts = set()
    for _ in range(3):
        fast.Bcast([noise(16), 1, MPI.Datatype(column)])
        layouts.add(column.Get_attr(keyval))
    twin = column.Dup()
    assert len(layouts) == 1 and None not in layouts and twin.Get_attr(keyval) is None
    column.Free()
    twin.Free()


def test_a_count_of_bytes_beyond_31_bits(near):
    """Each item is the same mebibyte, so that the test needs no more memory than that."""
    block = MPI.BYTE.Create_contiguous(1 << 20)
    again = block.Create_resized(0, 0).Commit()
    x = np.full(1 << 20, RANK + 1, np.uint8)
    near.Bcast([x, 2049, again])
    assert (x == 1).all()
    again.Free()
    block.Free()

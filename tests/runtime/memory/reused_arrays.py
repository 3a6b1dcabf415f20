"""An mpi4py program that makes each form of call again and again on one pair of arrays. It prints a digest a form."""

import hashlib
import random
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, size, root = comm.rank, comm.size, comm.size - 1
common, own = random.Random(1), random.Random(rank)
REPEATS, MARGIN = 7, 1500


def forms(block):
    """Each is a method, the lengths of its two buffers, and its arguments as a function of those."""
    whole, uneven = block * size, [block + 100 * peer for peer in range(size)]
    total, mine, even = sum(uneven), uneven[rank], [block] * size
    gaps = (even, [peer * (block + 3) for peer in range(size)])
    is_root, in_place = rank == root, MPI.IN_PLACE
    return [
        ("Allreduce", whole, whole, lambda x, y: (x, y)),
        ("Allreduce", whole, whole, lambda x, y: (in_place, y)),
        ("Reduce", whole, whole, lambda x, y: (x, y, MPI.SUM, root)),
        ("Reduce", whole, whole, lambda x, y: (in_place if is_root else x, y, MPI.SUM, root)),
        ("Bcast", whole, 0, lambda x, y: (x, root)),
        ("Scan", whole, whole, lambda x, y: (x, y)),
        ("Scan", whole, whole, lambda x, y: (in_place, y)),
        ("Allgather", block, whole, lambda x, y: (x, y)),
        ("Allgather", block, whole, lambda x, y: (in_place, y)),
        ("Allgatherv", mine, total, lambda x, y: (x, [y, uneven])),
        ("Allgatherv", mine, total, lambda x, y: (in_place, [y, uneven])),
        ("Allgatherv", block, whole + 3 * size, lambda x, y: (in_place, [y, gaps])),
        ("Alltoall", whole, whole, lambda x, y: (x, y)),
        ("Alltoall", whole, whole, lambda x, y: (in_place, y)),
        ("Alltoallv", total, mine * size, lambda x, y: ([x, uneven], [y, [mine] * size])),
        ("Alltoallv", whole + 3 * size, whole, lambda x, y: ([x, gaps], [y, even])),
        ("Alltoallv", 0, whole, lambda x, y: (in_place, [y, even])),
        ("Reduce_scatter_block", whole, block, lambda x, y: (x, y)),
        ("Reduce_scatter_block", 0, whole, lambda x, y: (in_place, y)),
        ("Reduce_scatter", total, mine, lambda x, y: (x, y, uneven)),
        ("Reduce_scatter", 0, whole, lambda x, y: (in_place, y, even)),
        ("Gather", block, whole, lambda x, y: (x, y, root)),
        ("Gather", block, whole, lambda x, y: (in_place if is_root else x, y, root)),
        ("Gatherv", mine, total, lambda x, y: (x, [y, uneven], root)),
        ("Scatter", whole, block, lambda x, y: (x, y, root)),
        ("Scatter", whole, block, lambda x, y: (x, in_place if is_root else y, root)),
        ("Scatterv", total, mine, lambda x, y: ([x, uneven], y, root)),
    ]


def has_shared_pages(array):
    start, end = array.ctypes.data, array.ctypes.data + array.nbytes
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
        if low < end and start < high and "memfd:ringcoll" in line:
            return True
    return False


def digest_of(method, lengths, arguments):
    """It covers the margins round the buffers too. Also returns whether either array came to be shared."""
    digest, leads = hashlib.sha1(), [own.randrange(MARGIN) for _ in lengths]
    arrays = [np.empty(length + MARGIN + own.randrange(500), np.int64) for length in lengths]
    x, y = (array[lead : lead + length] for array, lead, length in zip(arrays, leads, lengths))
    for repeat in range(REPEATS):
        for number, array in enumerate(arrays):
            array[:] = np.arange(len(array)) * (rank + 2) + repeat + 1000 * number
        given = arguments(x, y)
        if common.random() < 0.3:
            getattr(comm, f"I{method.lower()}")(*given).Wait()
        else:
            getattr(comm, method)(*given)
        if method.startswith("Reduce_scatter") and given[0] is MPI.IN_PLACE:  # MPI leaves the rest undefined
            y[given[2][rank] if len(given) > 2 else len(y) // size :] = 0
        for array in arrays:
            digest.update(array)
    return digest.hexdigest(), any(map(has_shared_pages, arrays))


if __name__ == "__main__":
    for block in (5_003, 70_001):
        for method, *lengths, arguments in forms(block):
            digests, shares = zip(*comm.allgather(digest_of(method, lengths, arguments)))
            if rank == 0:
                print(method, *digests)
                print(method, "shared" if any(shares) else "private", file=sys.stderr)

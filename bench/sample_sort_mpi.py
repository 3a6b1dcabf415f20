"""examples/sample_sort.py on plain mpi4py: the same work, and the same checksum.

mpirun -n 4 python bench/sample_sort_mpi.py [batches] [records a rank]
"""

import sys
import time

import numpy as np
from mpi4py import MPI

RECORD = np.dtype([("key", np.uint64), ("weight", np.float32), ("origin", np.int32)])
RECORD_TYPE = MPI.BYTE.Create_contiguous(RECORD.itemsize).Commit()
RECORDS_A_SAMPLE = 32


def make_batch(random, rank, mean_length):
    records = np.empty(random.integers(mean_length // 2, mean_length * 3 // 2) + 1, RECORD)
    records["key"] = random.integers(0, 1 << 63, len(records))
    records["weight"], records["origin"] = 1.0, rank
    return records


def by_key(records):
    return records.take(records["key"].argsort())


def sort(comm, records):
    """This rank's part of the sorted whole, and the position in the whole at which it starts."""
    records, counts = by_key(records), np.empty(comm.size, np.int64)
    own_samples = records["key"][::RECORDS_A_SAMPLE].copy()
    comm.Allgather(np.array(len(own_samples)), counts)
    sample_counts = counts.tolist()  # mpi4py reads a list faster than an array
    samples = np.empty(sum(sample_counts), np.uint64)
    comm.Allgatherv(own_samples, [samples, sample_counts])
    samples.sort()
    splitters = samples[np.arange(comm.size) * len(samples) // comm.size]
    edges = np.append(records["key"].searchsorted(splitters), len(records))
    send_counts = edges[1:] - edges[:-1]
    comm.Alltoall(send_counts, counts)
    recv_counts = counts.tolist()
    arrived = np.empty(sum(recv_counts), RECORD)
    comm.Alltoallv([records, send_counts.tolist(), RECORD_TYPE], [arrived, recv_counts, RECORD_TYPE])
    records, first = by_key(arrived), np.array(0)
    comm.Exscan(np.array(len(records)), first)
    return records, int(first) if comm.rank else 0


def digest(records, first):
    """A number that changes if any record is lost, altered or out of place."""
    positions = np.arange(first + 1, first + 1 + len(records), dtype=np.uint64)
    return int((records["key"] + records["origin"].astype(np.uint64)) @ positions)


def main(batches=20_000, mean_length=1000):
    comm = MPI.COMM_WORLD
    random, checksum = np.random.default_rng(comm.rank), 0
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(batches):
        checksum += digest(*sort(comm, make_batch(random, comm.rank, mean_length)))
    seconds = comm.reduce(time.perf_counter() - start, MPI.MAX)
    checksum = comm.reduce(checksum)
    if comm.rank == 0:
        print(f"{batches} batches in {seconds:.3f} s\nchecksum {checksum % 2**64:016x}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

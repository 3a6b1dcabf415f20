"""Sorts batches of records across the ranks by sampling. No two batches have the same lengths or counts.

mpirun -n 4 python examples/sample_sort.py [batches] [records a rank]
"""

import sys
import time

import numpy as np

import ringcoll

RECORD = np.dtype([("key", np.uint64), ("weight", np.float32), ("origin", np.int32)])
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
    records = by_key(records)
    samples = np.sort(comm.all_gather(records["key"][::RECORDS_A_SAMPLE], counts="auto"))
    splitters = samples[np.arange(comm.size) * len(samples) // comm.size]
    edges = np.append(records["key"].searchsorted(splitters), len(records))
    records = by_key(comm.all_to_all(records, send_counts=edges[1:] - edges[:-1]))
    return records, comm.scan(len(records), exclusive=True)


def digest(records, first):
    """A number that changes if any record is lost, altered or out of place."""
    positions = np.arange(first + 1, first + 1 + len(records), dtype=np.uint64)
    return int((records["key"] + records["origin"].astype(np.uint64)) @ positions)


def main(batches=20_000, mean_length=1000):
    with ringcoll.Communicator() as comm:
        random, checksum = np.random.default_rng(comm.rank), 0
        comm.barrier()
        start = time.perf_counter()
        for _ in range(batches):
            checksum += digest(*sort(comm, make_batch(random, comm.rank, mean_length)))
        seconds = comm.reduce(time.perf_counter() - start, "max")
        checksum = comm.reduce(np.uint64(checksum % 2**64))
        if comm.rank == 0:
            print(f"{batches} batches in {seconds:.3f} s\nchecksum {checksum:016x}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

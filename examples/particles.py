"""Moves particles through a periodic box that is cut into one slab a rank. The counts change at every step.

mpirun -n 4 python examples/particles.py [steps] [particles a rank]
"""

import sys
import time

import numpy as np

import ringcoll

PARTICLE = np.dtype([("position", np.float64), ("velocity", np.float64), ("id", np.int64)])
COURANT = 0.25  # the part of a slab that the fastest particle crosses in a step


def make_particles(random, rank, count, first_id):
    """Slab r reaches from r to r + 1."""
    particles = np.empty(count, PARTICLE)
    particles["position"], particles["velocity"] = rank + random.random(count), random.normal(size=count)
    particles["id"] = np.arange(first_id, first_id + count)
    return particles


def advance(particles, duration, rank, size):
    """Those that stay, those that leave in the order of their new ranks, and how many go to each."""
    particles["position"] += duration * particles["velocity"]
    stays = np.floor(particles["position"]) == rank
    leaving = particles.compress(~stays)
    leaving["position"] %= size
    owners = leaving["position"].astype(np.intp) % size
    return particles.compress(stays), leaving.take(owners.argsort(kind="stable")), np.bincount(owners, minlength=size)


def step(comm, particles):
    fastest = comm.all_reduce(np.abs(particles["velocity"]).max(initial=1e-9), "max")
    staying, leaving, counts = advance(particles, COURANT / fastest, comm.rank, comm.size)
    arriving = comm.all_to_all(leaving, send_counts=counts)
    return np.concatenate([staying, arriving], dtype=PARTICLE)


def digest(particles):
    """A number that changes if any particle is lost, altered or out of place."""
    weights = particles["id"].astype(np.uint64) + np.arange(1, len(particles) + 1, dtype=np.uint64)
    return particles["position"].view(np.uint64) @ weights


def main(steps=50_000, mean_count=500):
    with ringcoll.Communicator() as comm:
        random = np.random.default_rng(comm.rank)
        count = int(random.integers(mean_count // 2, mean_count * 3 // 2)) + 1
        particles = make_particles(random, comm.rank, count, comm.scan(count, exclusive=True))
        comm.barrier()
        start = time.perf_counter()
        for _ in range(steps):
            particles = step(comm, particles)
        seconds = comm.reduce(time.perf_counter() - start, "max")
        everything = comm.gather(particles, counts="auto")
        if comm.rank == 0:
            print(f"{steps} steps of {len(everything)} particles in {seconds:.3f} s")
            print(f"checksum {digest(everything):016x}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

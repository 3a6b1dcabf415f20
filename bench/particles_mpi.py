"""examples/particles.py on plain mpi4py: the same work, and the same checksum.

mpirun -n 4 python bench/particles_mpi.py [steps] [particles a rank]
"""

import sys
import time

import numpy as np
from mpi4py import MPI

PARTICLE = np.dtype([("position", np.float64), ("velocity", np.float64), ("id", np.int64)])
PARTICLE_TYPE = MPI.BYTE.Create_contiguous(PARTICLE.itemsize).Commit()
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
    fastest = np.array(np.abs(particles["velocity"]).max(initial=1e-9))
    comm.Allreduce(MPI.IN_PLACE, fastest, MPI.MAX)
    staying, leaving, counts = advance(particles, COURANT / fastest[()], comm.rank, comm.size)
    expected = np.empty_like(counts)
    comm.Alltoall(counts, expected)
    recv_counts = expected.tolist()  # mpi4py reads a list faster than an array
    arriving = np.empty(sum(recv_counts), PARTICLE)
    comm.Alltoallv([leaving, counts.tolist(), PARTICLE_TYPE], [arriving, recv_counts, PARTICLE_TYPE])
    return np.concatenate([staying, arriving], dtype=PARTICLE)


def digest(particles):
    """A number that changes if any particle is lost, altered or out of place."""
    weights = particles["id"].astype(np.uint64) + np.arange(1, len(particles) + 1, dtype=np.uint64)
    return particles["position"].view(np.uint64) @ weights


def main(steps=50_000, mean_count=500):
    comm = MPI.COMM_WORLD
    random = np.random.default_rng(comm.rank)
    count = int(random.integers(mean_count // 2, mean_count * 3 // 2)) + 1
    particles = make_particles(random, comm.rank, count, comm.exscan(count) or 0)
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(steps):
        particles = step(comm, particles)
    seconds = comm.reduce(time.perf_counter() - start, MPI.MAX)
    counts = comm.gather(len(particles))
    everything = np.empty(sum(counts), PARTICLE) if comm.rank == 0 else None
    comm.Gatherv([particles, PARTICLE_TYPE], [everything, counts, PARTICLE_TYPE] if comm.rank == 0 else None)
    if comm.rank == 0:
        print(f"{steps} steps of {len(everything)} particles in {seconds:.3f} s")
        print(f"checksum {digest(everything):016x}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

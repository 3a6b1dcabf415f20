"""A rank that waits in a collective keeps its own receives moving. For two ranks, at any thread level.

The arguments are the level, and `main` or `worker` for the thread that waits. Rank 1 prints the waits that did not.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import mpi4py
import numpy as np

PATIENCE_SECONDS = float(os.environ.get("PATIENCE_SECONDS", 10))  # spent only on a wait that fails
LATE_SECONDS = 0.08  # by when the waiting rank has stopped spinning


def arrives_during(wait, world, late_seconds):
    """Rank 1 joins the collective only when its message has been received, or when it gives up."""
    message = np.full(100_000, world.rank)
    if world.rank == 0:
        request, has_arrived = world.Irecv(message, 1), True
        world.Send(b"", 1)
    else:
        world.Recv(bytearray(), 0)
        time.sleep(late_seconds)
        request, deadline = world.Issend(message, 0), time.monotonic() + PATIENCE_SECONDS
        while not (has_arrived := request.Test()) and time.monotonic() < deadline:
            pass
    wait()
    request.Wait()
    assert (message == 1).all()
    return has_arrived


def waits_on(transport, world):
    import ringcoll

    os.environ["RINGCOLL_TRANSPORT"] = transport
    fast, comm, x = ringcoll.accelerate(world.Dup()), ringcoll.Communicator(timeout=100), np.ones(4)
    return {
        "Barrier": fast.Barrier,
        "Allreduce": lambda: fast.Allreduce(x, x.copy()),
        "Iallreduce": lambda: fast.Iallreduce(x, x.copy()).Wait(),
        "allgather": lambda: fast.allgather("text"),
        "all_reduce": lambda: comm.all_reduce(x.copy()),
        "all_gather": lambda: comm.all_gather(x, counts="auto"),
        "wait": lambda: comm.all_reduce(x.copy(), async_op=True).wait(),
    }


def main(level, thread):
    mpi4py.rc.thread_level = level
    from mpi4py import MPI

    assert MPI.Query_thread() == getattr(MPI, f"THREAD_{level.upper()}")
    world = MPI.COMM_WORLD
    waits = {transport: waits_on(transport, world) for transport in ("auto", "mpi")}

    def try_each():
        for transport, named in waits.items():
            for name, wait in named.items():
                for late_seconds in (0, LATE_SECONDS) if name in ("Allreduce", "all_reduce") else (0.002,):
                    if not arrives_during(wait, world, late_seconds):
                        print(f"stalled in {name}, with transport {transport}, after {late_seconds} s", flush=True)

    if thread == "main":
        try_each()
    else:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(try_each).result()


if __name__ == "__main__":
    main(*sys.argv[1:])

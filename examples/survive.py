"""Keeps summing while a rank is killed.

mpirun --with-ft ulfm -n 8 python examples/survive.py      (Open MPI)
"""

import os
import signal
import threading
import time

import numpy as np

import ringcoll

STEPS = 300
VICTIM = 3


def main() -> None:
    comm = ringcoll.Communicator()
    me = comm.rank
    members = list(range(comm.size))
    step, last_sum = 0, time.monotonic()
    while step < STEPS:
        if me == VICTIM and step == 20:
            threading.Timer(0.003, os.kill, (os.getpid(), signal.SIGKILL)).start()
        try:
            total = comm.all_reduce(np.full(250_000, me + step, np.int32))
        except ringcoll.PeerFailure as failure:
            comm = comm.reconfigure()
            # Some ranks may have finished the interrupted step, so go back to the earliest.
            members, steps = comm.all_gather(np.array([[me, step]])).T
            step = int(steps.min())
            total = comm.all_reduce(np.full(250_000, me + step, np.int32))
            if comm.rank == 0:
                print(f"{failure}\n{comm.size} ranks go on, {time.monotonic() - last_sum:.2f} s after the last sum")
        assert (total == sum(members) + step * comm.size).all()
        step, last_sum = step + 1, time.monotonic()
    if comm.rank == 0:
        print(f"{STEPS} right sums; the last was over ranks {', '.join(map(str, members))}")
    comm.close()


if __name__ == "__main__":
    main()

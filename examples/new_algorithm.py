"""A new all-reduce, proved, simulated and run.

ringcoll verify --algorithm examples/new_algorithm.py:stars --ranks 5
ringcoll simulate --algorithm examples/new_algorithm.py:stars,ring --topology switch:8 --bytes 4K
mpirun -n 4 python examples/new_algorithm.py
"""

import numpy as np

import ringcoll
from ringcoll.schedule import Group, Program, Span


def stars(program: Program, group: Group, data: Span) -> None:
    """The first and the last rank each reduce one half, side by side, and send it back to all."""
    for channel, (half, hub) in enumerate(zip(data.split(2), (0, group.size - 1))):
        lane, star = program.lane(), group.on_channel(channel)
        if group.index == hub:
            lane.step(reads=[half, *star.others()], writes=[half, *star.others()])
        else:
            lane.step(reads=[half], writes=[star.peer(hub)])
            lane.step(reads=[star.peer(hub)], writes=[half])


if __name__ == "__main__":
    with ringcoll.Communicator() as comm:
        x = comm.all_reduce(np.full(1000, comm.rank + 1.0), algorithm=stars)  # proved on first use
        assert (x == comm.size * (comm.size + 1) / 2).all()
        if comm.rank == 0:
            print(f"stars summed 1 to {comm.size} and got {x[0]:g}")

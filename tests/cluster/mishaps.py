"""Runs on `ringcoll cluster`, with the last rank alone on host b. That host has one mishap after another.

Each rank writes what came of each to a file in the folder that is named, as a cut link also cuts the launcher's output.
"""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np

import ringcoll
from ringcoll.cluster.tools import call, find

FOLDER, TIMEOUT = Path(sys.argv[1]), 1.5
os.environ["RINGCOLL_TIMEOUT"] = "60"
signal.signal(signal.SIGTERM, signal.SIG_IGN)

if "TORCHELASTIC_RUN_ID" in os.environ:
    import torch.distributed as dist

    import ringcoll.torch

    dist.init_process_group("ringcoll")
    world = ringcoll.torch.communicator()
else:
    world = ringcoll.Communicator()
is_victim, outcomes = world.rank == world.size - 1, {"carrier": world._engine._transport.carrier}
victim = int(world.all_gather(os.getpid())[-1])
comms = {mishap: world.split(0) for mishap in ("silence", "cut", "death")}
for comm in comms.values():
    comm.all_reduce(np.ones(1 << 20))
    comm._engine.watch.timeout = TIMEOUT


def meet(name):
    """Through files, which no mishap stops."""
    (FOLDER / f"{name}.{world.rank}").touch()
    while len(list(FOLDER.glob(f"{name}.*"))) < world.size:
        time.sleep(0.01)


def run(line):
    program, *words = line.split()
    return call(find(program), *words)


def suffer(mishap):
    start = time.monotonic()
    try:
        comms[mishap].all_reduce(np.ones(1 << 20))
    except ringcoll.RingcollError as error:
        outcomes[mishap] = f"{type(error).__name__}: {error}", time.monotonic() - start
    (FOLDER / f"{world.rank}.json").write_text(json.dumps(outcomes))


if is_victim:  # a queue this short overflows, so TCP loses packets
    run("tc qdisc add dev eth0 root tbf rate 200mbit burst 8k limit 16k")
outcomes["wrong"] = int((world.all_reduce(np.arange(1 << 18)) != world.size * np.arange(1 << 18)).sum())
world.barrier()
if is_victim:
    outcomes["dropped"] = int(re.findall(r"dropped (\d+)", run("tc -s qdisc show dev eth0"))[0])
    run("tc qdisc del dev eth0 root")

meet("before silence")
if is_victim:
    os.kill(victim, signal.SIGSTOP)
else:
    suffer("silence")
    os.kill(victim, signal.SIGCONT)

meet("before cut")
if is_victim:
    run("ip link set eth0 down")
meet("cut")
suffer("cut")
meet("after cut")
if is_victim:
    run("ip link set eth0 up")

if "TORCHELASTIC_RUN_ID" in os.environ:  # MPI's launcher would end the job itself
    comms["death"]._engine.watch.timeout = 30
    meet("before death")
    if is_victim:
        time.sleep(0.3)
        os.kill(victim, signal.SIGKILL)
    suffer("death")
os._exit(1)

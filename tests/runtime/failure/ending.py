"""Four ranks, of which the last meets the fate that the argument names, while the others wait on both transports."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import ringcoll

fate, folder = sys.argv[1], Path(sys.argv[2])
messages_and_memory = []
for os.environ["RINGCOLL_TRANSPORT"] in ("mpi", "auto"):
    messages_and_memory.append(ringcoll.Communicator())
rank = messages_and_memory[0].rank
(folder / f"{rank}.maps").write_text(Path("/proc/self/maps").read_text())
messages_and_memory[0].barrier()
if rank < 3:
    messages_and_memory[rank % 2].all_reduce(np.ones(1 << 20))
time.sleep(0.2)
(folder / "ready").touch()
if fate == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
if fate == "raise beside a thread":
    threading.Thread(target=time.sleep, args=[600]).start()
if fate.startswith("raise"):
    raise KeyError("lost")
if fate == "exit":
    sys.exit(0)
time.sleep(600)

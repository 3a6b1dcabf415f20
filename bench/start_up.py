"""What a short job pays for ringcoll, and what a first call costs the ranks of a large one.

    python bench/start_up.py

The script makes 2,000 small `Allreduce` calls on 2 ranks, plainly and under `ringcoll.run` in turns, with a warm cache.
The large job is not launched: 32 processes stand for one host of 256 ranks, and each gets its step table from a cold
cache as a first call would.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from mpi4py_suite import launcher

SCRIPT = """
import numpy as np
from mpi4py import MPI
x, y = np.ones(128), np.empty(128)
for _ in range(2000):
    MPI.COMM_WORLD.Allreduce(x, y)
"""
ROUNDS, RANKS, PER_HOST = 15, 256, 32
LAUNCHER = launcher()


def launch_seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([*LAUNCHER, "-n", "2", sys.executable, *arguments], check=True, stdin=subprocess.DEVNULL)
    return time.perf_counter() - start


def short_job() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write(SCRIPT)
        script.flush()
        pairs = [
            (launch_seconds(script.name), launch_seconds("-m", "ringcoll.run", script.name)) for _ in range(ROUNDS)
        ]
    plain, ours = map(statistics.median, zip(*pairs))
    print(f"2,000 calls: {plain:.3f} s plainly and {ours:.3f} s under ringcoll.run,", end=" ")
    print(f"{statistics.median(b / a for a, b in pairs):.2f} times", flush=True)


def first_call(collective: str, size: int) -> None:
    from ringcoll.runtime.tables import Place, Recipe, table_for
    from ringcoll.selection.rules import Shape, decide
    from ringcoll.topology.loading import load_topology

    hosts = [rank // PER_HOST for rank in range(RANKS)]
    topology = load_topology("host", [f"node{host}" for host in hosts])
    decision = decide(collective, size, Shape(RANKS, RANKS // PER_HOST, 1))
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        children = []
        for rank in range(PER_HOST):
            children.append(os.fork())
            if not children[-1]:
                table_for(Place(topology, hosts, rank), Recipe(decision.algorithm, collective, 0, decision.chunks))
                os._exit(0)
        usages = [os.wait4(child, 0)[2] for child in children]
    seconds = [usage.ru_utime + usage.ru_stime for usage in usages]
    print(f"a first {collective} of {size} B, by {decision.algorithm}:", end=" ")
    print(f"{statistics.mean(seconds):.2f} s of CPU a rank on average, and {max(seconds):.2f} s at most", flush=True)


if __name__ == "__main__":
    short_job()
    for name in ("all_reduce", "all_to_all"):
        first_call(name, 2048)
        first_call(name, 64 << 20)

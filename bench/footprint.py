"""Measures start-up time and memory: python bench/footprint.py [RANKS ...]"""

import json
import subprocess
import sys
import tempfile
import time
from os import environ
from pathlib import Path

MIB = 1 << 20


def kib(text: str, field: str) -> int:
    return int(text.split(f"{field}:")[1].split()[0])


def rank_part(launched: float, large: bool) -> None:
    import numpy as np

    import ringcoll
    from ringcoll.bench.measure import everyones

    comm = ringcoll.Communicator()
    comm.all_reduce(np.ones(1))
    first_call = time.time() - launched
    x = np.ones(64 * MIB // 4 if large else 1, np.float32)
    for algorithm in ("ring", "ibing", "dual_ring", "tree", "hierarchical", "direct", "one_shot", "auto"):
        comm.all_reduce(x, algorithm=algorithm)
    mappings = Path("/proc/self/smaps").read_text().split("memfd:ringcoll")[1:]
    staging = sum(everyones(sum(kib(mapping, "Pss") for mapping in mappings))) * 1024 / comm.size  # pages in use
    own = kib(Path("/proc/self/status").read_text(), "VmHWM") * 1024 - x.nbytes
    rows = everyones((first_call, staging, own))
    if comm.rank == 0:
        print(json.dumps([max(column) for column in zip(*rows)]))


def launch(ranks: int, large: bool, **variables: str) -> list[float]:
    command = ["mpirun", "-n", str(ranks), sys.executable, __file__, "--rank", str(time.time()), str(large)]
    private = {"RINGCOLL_SHARE_ARRAYS": "0"}  # or the array would count as staging
    done = subprocess.run(command, env=environ | variables | private, stdout=subprocess.PIPE, check=True, timeout=300)
    return json.loads(done.stdout)


def main() -> None:
    for ranks in map(int, sys.argv[1:] or ["2", "16"]):
        with tempfile.TemporaryDirectory() as cache:
            cold = launch(ranks, False, NUMBA_CACHE_DIR=cache)[0]
            warm, staging, own = launch(ranks, True, NUMBA_CACHE_DIR=cache)
        print(
            f"{ranks} ranks, measured: first call {warm:.1f} s after launch ({cold:.1f} s with a cold cache); "
            f"staging {staging / MIB:.1f} MiB a rank; peak resident {own / 1e6:.0f} MB a rank besides a 64 MiB array"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        rank_part(float(sys.argv[2]), sys.argv[3] == "True")
    else:
        main()

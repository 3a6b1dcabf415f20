"""Waste by design, replayed from the public trace and simulated by fault rate: python bench/fault_waste.py [TRACE]"""

import sys
import time

from ringcoll.cli import main

DESIGNS = ["khop:k=3", "khop:k=2", "big-switch", "switch:36", "switch:72", "switch:576", "blocks:32"]


def show(nodes: int, gpus_per_node: int, *source: str) -> None:
    began = time.perf_counter()
    cluster = ["--nodes", str(nodes), "--gpus-per-node", str(gpus_per_node), "--tp", "32"]
    if status := main(["faults", *source, *cluster, "--design", *DESIGNS]):
        sys.exit(status)
    print(f"Took {time.perf_counter() - began:.2f} s\n")


if __name__ == "__main__":
    for trace in sys.argv[1:]:
        show(400, 8, trace)
        show(720, 4, trace)
    for rate in ("1%", "5%", "10%"):
        show(720, 4, "--rate", rate)

"""Measures all-reduce over TCP between namespaces, with one rank a host.

python bench/network.py fit      fits the simulator's rate, latency and gap, and then predicts other algorithms
python bench/network.py ibing    IBing against the ring, by size and number of hosts
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

import numpy as np
from scipy.optimize import least_squares

import ringcoll
from ringcoll.text.tables import print_table
from ringcoll.text.units import format_size, parse_rate

FITTED, PREDICTED = ("ring", "direct"), ("ibing", "dual_ring", "halving", "swing", "tree", "one_shot")
KIB = 1024

Times = dict[tuple[str, int], float]  # by algorithm and bytes


def measure(hosts: int, rate: str | None, algorithms: tuple[str, ...], first: int, last: int, runs: int) -> Times:
    """Each is the median over the launches of the benchmark's time for back-to-back calls."""
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        hostfile, results = Path(folder, "hosts"), Path(folder, "results.json")
        hostfile.write_text(f"node[1-{hosts}]\n")
        cluster = [sys.executable, "-m", "ringcoll", "cluster", "--hostfile", hostfile, *["--rate", rate] * bool(rate)]
        flags = ["-b", first, "-e", last, "-f", 4, "-c", 0, "--algorithm", ",".join(algorithms), "-J", results]
        for _ in range(runs):
            command = [*cluster, "--", sys.executable, "-m", "ringcoll.bench", *flags]
            subprocess.run(list(map(str, command)), check=True, capture_output=True, timeout=1800)
            for row in json.loads(results.read_text())["results"]:
                found[row["algorithm"], row["bytes"]].append(row["seconds"])
    return {case: median(seconds) for case, seconds in found.items()}


def spec_of(hosts: int, logs: np.ndarray) -> str:
    rate, latency, gap = np.exp(logs)
    return f"switch:{hosts},bw={rate / 1e6:.6g}MB/s,lat={latency * 1e6:.6g}us,gap={gap * 1e6:.6g}us"


def ratios(spec: str, times: Times) -> Times:
    """Predicted over measured."""
    topology = ringcoll.load_topology(spec)
    return {
        (name, size): ringcoll.predict(topology, size, algorithms=name)[0].seconds / seconds
        for (name, size), seconds in times.items()
    }


def fit(options: argparse.Namespace) -> None:
    known = measure(options.hosts, options.rate, FITTED, 4 * KIB, 4 * KIB * KIB, options.runs)
    start = np.log([parse_rate(options.rate), 30e-6, 10e-6])
    best = least_squares(
        lambda logs: np.log([*ratios(spec_of(options.hosts, logs), known).values()]), start, diff_step=1e-3
    )
    spec = spec_of(options.hosts, best.x)
    print(f"Fitted on {' and '.join(FITTED)}: {spec}\n")
    found = ratios(
        spec, known | measure(options.hosts, options.rate, PREDICTED, 16 * KIB, 16 * KIB * KIB, options.runs)
    )
    sizes = sorted({size for _, size in found})
    rows = [
        (name, *(f"{found[name, s] - 1:+.0%}" if (name, s) in found else "" for s in sizes))
        for name in FITTED + PREDICTED
    ]
    print_table(("simulated against measured", *map(format_size, sizes)), rows)


def ibing(options: argparse.Namespace) -> None:
    for rate in (None, options.rate):
        rows, savings = [], []
        for hosts in (3, 4, 6, 8):
            times = measure(hosts, rate, ("ring", "ibing"), KIB, 4 * KIB * KIB, options.runs)
            sizes = sorted({size for _, size in times})
            savings += (own := [1 - times["ibing", size] / times["ring", size] for size in sizes])
            rows.append((hosts, *(f"{saving:.0%}" for saving in own)))
        print(f"\nThe time that IBing saves, measured at {rate or 'no limit'}")
        print(f"{mean(savings):.1%} on average, and {max(savings):.1%} at best\n")
        print_table(("hosts", *map(format_size, sizes)), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=("fit", "ibing"))
    parser.add_argument("--rate", default="400Mbit/s", help="of each host's interface")
    parser.add_argument("--hosts", type=int, default=4, help="for the fit")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    {"fit": fit, "ibing": ibing}[options.study](options)

"""Races the examples that have changing counts against their twins on plain mpi4py.

    python bench/twins.py --ranks 2

The two of a pair take turns. A ratio is the median over the rounds of mpi4py's time over ringcoll's, so above 1
ringcoll is faster. The whole program includes the launch, the imports and the set-up.
"""

import argparse
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ringcoll.text.tables import print_table

ROOT = Path(__file__).parent.parent
PROGRAMS = ("sample_sort", "particles")


class Run(NamedTuple):
    whole_seconds: float
    loop_seconds: float
    checksum: str


def launch(script: Path, options: argparse.Namespace) -> Run:
    command = [*shlex.split(options.launcher), "-n", str(options.ranks), sys.executable, str(script), *options.sizes]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        try:
            output, _ = job.communicate(timeout=options.timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # unlike a kill, the launcher passes this on to its ranks
            sys.exit(f"{script.name} did not end in {options.timeout} s; give it fewer batches or steps")
    found = re.search(r"in ([\d.]+) s\nchecksum (\w+)", output)
    if job.returncode or not found:
        sys.exit(f"{script.name} failed:\n{output}")
    return Run(time.perf_counter() - start, float(found[1]), found[2])


def race(program: str, options: argparse.Namespace) -> list[str]:
    scripts = ROOT / "bench" / f"{program}_mpi.py", ROOT / "examples" / f"{program}.py"
    rounds = [[launch(script, options) for script in scripts] for _ in range(options.rounds)]
    if len(checksums := {run.checksum for pair in rounds for run in pair}) > 1:
        sys.exit(f"{program}: the checksums differ: {', '.join(sorted(checksums))}")
    row = [program]
    for field in ("whole_seconds", "loop_seconds"):
        times = [[getattr(run, field) for run in pair] for pair in rounds]
        row += [f"{median(side):.2f}" for side in zip(*times)]
        row.append(f"{median(theirs / max(ours, 1e-3) for theirs, ours in times):.2f}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", help="passed to every program: batches or steps, then records a rank")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--launcher", default="mpirun", help="with its flags (default: mpirun)")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each launch")
    options = parser.parse_args()
    headers = [f"{part}: {column}" for part in ("whole", "loop") for column in ("mpi4py (s)", "ringcoll (s)", "ratio")]
    print_table(["program", *headers], [race(program, options) for program in PROGRAMS])


if __name__ == "__main__":
    main()

"""How soon a mismatch is named, and how soon an uncaught exception ends the job, on four ranks.

python bench/failure_times.py
"""

import os
import re
import statistics
import subprocess
import sys
import time

RANKS, ROUNDS = 4, 5
COUNTS = [(409600, 409598), (2, 1 << 24), (0, 1)]


def mismatch() -> None:
    """On a rank. Prints the time from the last rank's call to the last rank's error."""
    import numpy as np
    from mpi4py import MPI

    import ringcoll

    for usual, odd in COUNTS * ROUNDS:
        with ringcoll.Communicator() as comm:
            x = np.ones(odd if comm.rank == RANKS - 1 else usual, np.float32)
            comm.barrier()
            called = time.monotonic()
            try:
                comm.all_reduce(x)
                raise AssertionError("the mismatch went unnoticed")
            except ringcoll.MismatchError:
                times = MPI.COMM_WORLD.gather((called, time.monotonic()))
        if times:
            calls, errors = zip(*times)
            print(max(errors) - max(calls))


def exception() -> None:
    """On a rank. The exception carries the time at which it was raised."""
    import numpy as np

    import ringcoll

    comm = ringcoll.Communicator()
    comm.barrier()
    if comm.rank == RANKS - 1:
        raise KeyError(time.monotonic())
    comm.all_reduce(np.ones(1 << 20))


def launch(role: str, transport: str) -> subprocess.CompletedProcess[str]:
    banner = subprocess.run(["mpirun", "--version"], capture_output=True, text=True).stdout
    flags = ["--oversubscribe", "--allow-run-as-root"] if "Open MPI" in banner else []
    command = ["mpirun", *flags, "-n", str(RANKS), sys.executable, __file__, role]
    variables = os.environ | {"RINGCOLL_TRANSPORT": transport}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)


def mismatch_seconds(transport: str) -> list[float]:
    done = launch("mismatch", transport)
    if done.returncode:
        sys.exit(done.stderr)
    return list(map(float, done.stdout.split()))


def exception_seconds(transport: str) -> float:
    done = launch("exception", transport)
    ended, raised = time.monotonic(), re.search(r"KeyError(?:: |\()([\d.]+)", done.stderr)
    if not (raised and done.returncode):
        sys.exit(f"the job did not fail with the exception:\n{done.stderr}")
    return ended - float(raised[1])


def main() -> None:
    print(f"{'seconds until':<28}{'transport':<11}{'median':>8}{'worst':>8}")
    for transport in ("auto", "mpi"):
        for event, times in (
            ("a mismatch is named", mismatch_seconds(transport)),
            ("an exception ends the job", [exception_seconds(transport) for _ in range(ROUNDS)]),
        ):
            print(f"{event:<28}{transport:<11}{statistics.median(times):>8.2f}{max(times):>8.2f}")


if __name__ == "__main__":
    {"mismatch": mismatch, "exception": exception}[sys.argv[1]]() if sys.argv[1:] else main()

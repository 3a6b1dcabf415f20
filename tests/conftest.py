import sys
import time

import pytest


def pytest_ignore_collect(collection_path, config):
    """The tests in `ranks/` need a launch, which `test_on_ranks.py` gives them."""
    if collection_path.name == "ranks" and not (config.getoption("--only-mpi") or config.getoption("--with-mpi")):
        return True
    return None


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """A rank that fails would leave the others waiting, so it ends the job."""
    mpi = sys.modules.get("mpi4py.MPI")
    if report.failed and mpi and mpi.COMM_WORLD.size > 1:
        print(f"rank {mpi.COMM_WORLD.rank} failed {report.nodeid}\n{report.longreprtext}", file=sys.stderr, flush=True)
        time.sleep(0.5)  # lets the launcher pass the text on
        mpi.COMM_WORLD.Abort(1)

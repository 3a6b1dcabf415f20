import math
import os

import pytest
from mpi4py import MPI

import ringcoll
from ringcoll.runtime import mpi


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.mpi)


@pytest.fixture(scope="session", params=["auto", "mpi"])
def transport(request):
    os.environ["RINGCOLL_TRANSPORT"] = request.param
    yield request.param
    del os.environ["RINGCOLL_TRANSPORT"]


@pytest.fixture(scope="session")
def comm(transport):
    with ringcoll.Communicator(timeout=100) as communicator:
        yield communicator


@pytest.fixture(scope="session")
def everyones():
    """Every rank's item, through MPI, without the spinning of a blocking collective."""
    return lambda item: mpi.all_gather(MPI.COMM_WORLD, item, math.inf)

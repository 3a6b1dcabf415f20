import math

import pytest
from mpi4py import MPI

import ringcoll
from ringcoll.runtime.team import mpi


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.mpi)


TRANSPORTS = {"params": ["auto", "mpi"], "ids": ["memory", "messages"]}


@pytest.fixture(**TRANSPORTS)
def transport(request, monkeypatch):
    monkeypatch.setenv("RINGCOLL_TRANSPORT", request.param)
    return request.param


@pytest.fixture(scope="session", **TRANSPORTS)
def comm(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGCOLL_TRANSPORT", request.param)
        communicator = ringcoll.Communicator(timeout=100)
    with communicator:
        yield communicator


@pytest.fixture(scope="session")
def everyones():
    """Every rank's item, through MPI, without the spinning of a blocking collective."""
    return lambda item: mpi.all_gather(MPI.COMM_WORLD, item, math.inf)

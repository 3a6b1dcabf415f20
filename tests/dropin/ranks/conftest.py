import pytest

import ringcoll


@pytest.fixture(scope="session", params=["auto", "mpi"])
def fast(request):
    """An accelerated communicator. `COMM_WORLD` stays plain, and gives the answers to compare with."""
    from mpi4py import MPI

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGCOLL_TRANSPORT", request.param)
        patch.setenv("RINGCOLL_TIMEOUT", "60")
        comm = ringcoll.accelerate(MPI.COMM_WORLD.Dup())
    yield comm
    comm.Free()


@pytest.fixture(scope="session")
def near():
    """The same in shared memory only, where all object collectives are accelerated."""
    from mpi4py import MPI

    comm = ringcoll.accelerate(MPI.COMM_WORLD.Dup())
    yield comm
    comm.Free()


@pytest.fixture
def compare(fast):
    from mpi4py import MPI

    def check(method, make, path="accelerated", **keywords):
        """`make` gives the buffers to compare, and the arguments."""
        before = fast.stats()[path].get(method, 0)
        results = []
        for comm in (fast, fast, MPI.COMM_WORLD):  # the second call finds its plan and its datatypes known
            buffers, arguments = make()
            getattr(comm, method)(*arguments, **keywords)
            results.append([bytes(buffer) for buffer in buffers])
        assert results[0] == results[1] == results[2]
        assert fast.stats()[path][method] == before + 2

    return check

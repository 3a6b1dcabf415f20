"""Ranks that fork and spawn, as data loaders do, and then finalise MPI themselves."""

import multiprocessing
import os
import sys

import numpy as np

from ringcoll import Communicator, RingcollError


def assert_refused(call, words):
    try:
        call()
    except RingcollError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error that says {words!r}")


def forked(comms):
    assert_refused(Communicator, "child process")
    for comm in comms:
        assert_refused(comm.barrier, "forked")
        comm.close()


def spawned():
    from mpi4py import MPI

    assert_refused(Communicator, "child process")
    assert not MPI.Is_initialized()


def status_of_worker(method, target, *arguments):
    worker = multiprocessing.get_context(method).Process(target=target, args=arguments)
    worker.start()
    worker.join()
    return worker.exitcode


def status_of_fork(end):
    """This child ends as a script does, with its exit handlers."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    end()


def main():
    from mpi4py import MPI

    comms = []
    for os.environ["RINGCOLL_TRANSPORT"] in ("auto", "mpi"):
        comms.append(Communicator(timeout=60))
    assert status_of_worker("fork", forked, comms) == 0
    assert status_of_fork(lambda: sys.exit(7)) == 7
    assert status_of_fork(lambda: 1 / 0) == 1
    if comms[0].rank < 2:
        assert status_of_worker(("spawn", "forkserver")[comms[0].rank], spawned) == 0
    pending = [comm.all_reduce(np.ones(1 << 18), async_op=True) for comm in comms]
    MPI.Finalize()
    for comm, handle in zip(comms, pending):
        assert (handle.wait() == comm.size).all()
        assert_refused(comm.barrier, "closed")
        comm.close()
    assert_refused(Communicator, "MPI is not running")
    os.write(1, b"finished\n")


if __name__ == "__main__":
    main()

"""Runs under `ringcoll cluster`. EXPECTED_HOSTS names each rank's host."""

import os
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_equal, inputs, reduced

import ringcoll

HOSTS = os.environ.get("EXPECTED_HOSTS", "").split()
ALGORITHMS = pytest.mark.parametrize("algorithm", ["auto", "hierarchical", "ring"])
pytestmark = pytest.mark.skipif(not HOSTS, reason="it needs `ringcoll cluster` and EXPECTED_HOSTS")


@pytest.fixture(scope="module")
def comm():
    with ringcoll.Communicator(timeout=100) as communicator:
        yield communicator


def counters(interface):
    """Bytes sent and received."""
    folder = Path("/sys/class/net", interface, "statistics")
    return np.array([int((folder / f"{way}_bytes").read_text()) for way in ("tx", "rx")])


def traffic(comm, everyones, call):
    """The payload from each rank to each rank, and what this host's wire and loopback carried meanwhile."""

    def totals():
        everyones(None)
        sent = comm.stats()["bytes_to"]
        readings = np.array([sent[rank] for rank in range(comm.size)]), counters("eth0"), counters("lo")
        everyones(None)
        return readings

    call()  # the first call opens connections
    before = totals()
    call()
    sent, wire, loopback = (late - early for early, late in zip(before, totals()))
    return np.array(everyones(sent)), wire, loopback


def test_hosts_are_discovered(comm, everyones):
    assert everyones(socket.gethostname()) == HOSTS
    assert len(set(zip(HOSTS, everyones(os.readlink("/proc/self/ns/net")), strict=True))) == len(set(HOSTS))
    domains = comm.topology.domains
    assert len(set(zip(HOSTS, domains))) == len(set(domains)) == len(set(HOSTS))


def test_only_a_hosts_ranks_share_memory(comm, everyones):
    lines = Path("/proc/self/maps").read_text().splitlines()
    files = everyones(frozenset(line.split()[4] for line in lines if "memfd:ringcoll" in line))
    for host, theirs in zip(HOSTS, files):
        assert bool(theirs & files[comm.rank]) == (host == HOSTS[comm.rank])


def test_a_hosts_own_traffic_uses_no_interface(comm, everyones):
    x = np.zeros(4 << 20, np.uint8)
    with comm.split(HOSTS.index(HOSTS[comm.rank])) as host:
        _, wire, loopback = traffic(comm, everyones, lambda: host.all_reduce(x))
    assert wire.sum() + loopback.sum() < x.nbytes / 16


@ALGORITHMS
@pytest.mark.parametrize(("rows", "dtype", "op"), [(1, "f2", "avg"), (5_003, "i8", "sum")])
def test_every_collective(comm, algorithm, rows, dtype, op):
    rank, size, root, how = comm.rank, comm.size, comm.size - 2, {"algorithm": algorithm}
    arrays = inputs(size, rows * size, dtype, op)
    own, total = arrays[rank], reduced(arrays, op)
    assert_equal(comm.all_reduce(own.copy(), op, **how), total)
    assert_equal(comm.reduce_scatter(own[1:], op, **how), np.array_split(total[1:], size)[rank])
    assert_equal(comm.all_gather(own[:rows], **how), arrays[:, :rows].ravel())
    assert_equal(comm.all_to_all(own, **how), arrays.reshape(size, size, rows)[:, rank].ravel())
    assert_equal(comm.broadcast(own.copy(), root, **how), arrays[root])
    result = comm.reduce(own.copy(), op, root, **how)
    if rank == root:
        assert_equal(result, total)


def test_a_barrier_waits_for_the_last_host(comm, everyones):
    comm.barrier()
    time.sleep(0.2 * (comm.rank == comm.size - 1))
    arrived = time.monotonic()  # the hosts share a clock
    comm.barrier()
    left = time.monotonic()
    assert left >= max(everyones(arrived))


@ALGORITHMS
def test_the_wire_carries_what_the_executor_counts(comm, everyones, algorithm):
    x, out = np.full(1 << 20, comm.rank, np.float32), np.empty(1 << 20, np.float32)
    sent, wire, _ = traffic(comm, everyones, lambda: comm.all_reduce(x, out=out, algorithm=algorithm))
    assert (out == sum(range(comm.size))).all()
    hosts = np.array(HOSTS)
    here = hosts == HOSTS[comm.rank]
    payload = np.array([sent[here][:, ~here].sum(), sent[~here][:, here].sum()])
    assert (payload <= wire).all() and (wire <= 1.1 * payload).all(), f"{wire} on the wire for {payload}"
    if algorithm == "hierarchical":
        assert sent[hosts[:, None] != hosts].sum() <= 1.01 * 2 * (len(set(HOSTS)) - 1) * x.nbytes

"""Seeded random schedules, through the proof, the compiler and the executor."""

import random

import numpy as np
import pytest
from compiler.random_schedules import random_algorithm
from launch import pretend_host
from mpi4py import MPI
from oracle import assert_equal, input_and_result, inputs, method_of

import ringcoll
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.selection import rules

SEEDS = 24 // MPI.COMM_WORLD.size  # every rank writes and proves all ranks' steps
KINDS = [("int64", "sum"), ("uint8", "bxor"), ("float32", "max"), ("float16", "avg")]

every_collective = pytest.mark.parametrize("collective", COLLECTIVES)


def check(comm, collective, seed, empty=np.empty):
    """Lengths that leave some chunks empty, that cut unevenly, and that need several slices."""
    chance, algorithm = random.Random(seed), random_algorithm(collective, seed)
    (dtype, op), root = chance.choice(KINDS), chance.randrange(comm.size)
    keywords = {"op": op} if COLLECTIVES[collective].reduces else {}
    keywords |= {"root": root} if COLLECTIVES[collective].rooted else {}
    for rows in (1, 101, 300_007 // comm.size if seed % 4 == 0 else 1009):
        arrays = inputs(comm.size, comm.size * rows, dtype, op, seed)
        given, expected = input_and_result(collective, arrays, comm.rank, op, root)
        x = empty(given.shape, dtype)
        x[:] = given
        if collective != "broadcast":
            in_place = x.shape == expected.shape and chance.random() < 0.5
            keywords["out"] = x if in_place else empty(expected.shape, dtype)
        result = method_of(comm, collective)(x, algorithm=algorithm, **keywords)
        note = f"seed {seed}, {rows} rows"
        if collective in ("reduce", "gather") and comm.rank != root:
            assert result is None, note
        else:
            assert_equal(result, expected, note)
        if result is not x:
            assert_equal(x, given, f"{note}: the input changed")
    assert comm.stats()["algorithm"] == algorithm.__name__


@every_collective
def test_on_one_transport(comm, collective):
    for seed in range(SEEDS):
        check(comm, collective, seed)


@every_collective
def test_on_shared_arrays(collective):
    with ringcoll.Communicator(timeout=100) as comm:
        for seed in range(100, 100 + SEEDS):
            check(comm, collective, seed, comm.empty)


@every_collective
def test_on_two_hosts(collective, monkeypatch):
    pretend_host(monkeypatch, f"node{MPI.COMM_WORLD.rank % 2}")
    monkeypatch.setattr(rules, "SPLITTING_BYTES", 64)
    with ringcoll.Communicator(timeout=100) as comm:
        assert comm.stats()["machine"]["hosts"] == 2
        for seed in range(200, 200 + SEEDS):
            check(comm, collective, seed, comm.empty if seed % 2 else np.empty)

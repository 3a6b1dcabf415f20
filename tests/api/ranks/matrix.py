"""The algorithms that the value tests run: all that the catalogue offers for this launch, so none is forgotten."""

import pytest
from mpi4py import MPI

from ringcoll.algorithms.catalogue import applicable
from ringcoll.topology.specs import parse_spec


def algorithms(collective):
    return [*applicable(collective, parse_spec(f"switch:{MPI.COMM_WORLD.size}")), "auto"]


def every_algorithm(collective):
    return pytest.mark.parametrize("algorithm", algorithms(collective))

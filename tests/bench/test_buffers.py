"""The benchmark's cases, without a launch."""

import pytest

from ringcoll.bench.options import kinds_of, make_parser
from ringcoll.bench.results import bus_factor
from ringcoll.schedule.collectives import COLLECTIVES


def kinds(arguments):
    return kinds_of(make_parser().parse_args(arguments.split()))


def test_bus_factors():
    factors = {name: bus_factor(name, 4) for name in COLLECTIVES}
    assert factors.pop("all_reduce") == 1.5
    assert {name for name, factor in factors.items() if factor == 1} == {
        "broadcast",
        "reduce",
        "scan",
        "exclusive_scan",
    }
    assert set(factors.values()) == {1, 0.75}


def test_the_operations_of_a_type():
    operations = [op for _, op in kinds("--collective scan -d float -o all")]
    assert operations == ["sum", "prod", "min", "max", "avg", "minloc", "maxloc"]
    assert kinds("--collective reduce -d bool -o lxor") == [("bool", "lxor")]
    assert kinds("--collective gather -d half -o minloc") == [("float16", "sum")]


@pytest.mark.parametrize("arguments", ["--collective scan -o lxor", "--collective reduce -d complex64 -o minloc"])
def test_an_operation_that_does_not_apply(arguments):
    with pytest.raises(ValueError, match=r"does not apply to .*; use sum"):
        kinds(arguments)

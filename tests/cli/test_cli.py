import json
import sys

import pytest
from launch import run, succeeded

from ringcoll.cli import main


def test_verify_prints_json_alone():
    out = succeeded(run(sys.executable, "-m", "ringcoll", "verify", "--algorithm", "ibing", "--ranks", "7", "--json"))
    assert json.loads(out)["ok"] is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify --algorithm rung --ranks 4", "use one of ring"),
        ("simulate --topology mesh:100000x100000 --bytes 1M", "limit"),
        ("simulate --topology ring:4 --algorithm rail --bytes 1M", "needs several packages"),
        ("verify --algorithm ring --ranks 10000", "limit"),
        ("verify --algorithm ring --topology hbd:4x", "write it like hbd:4x4"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err

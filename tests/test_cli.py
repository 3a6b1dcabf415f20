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
        ("verify --algorithm ring --ranks 0", "at least 1"),
        ("verify --algorithm ring --ranks 10000", "limit"),
        ("verify --algorithm ring --topology hbd:4x", "write it like hbd:4x4"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err

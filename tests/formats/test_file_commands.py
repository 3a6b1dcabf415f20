import json
import shlex

import pytest
from formats.msccl_samples import SAMPLES
from launch import ROOT, mpirun, succeeded

from ringcoll.cli import main

EXAMPLE = ROOT / "examples" / "new_algorithm.py"
STARS = shlex.quote(f"{EXAMPLE}:stars")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reduce.xml").write_text(SAMPLES["reduce"])
    (tmp_path / "wrong.xml").write_text(SAMPLES["ring"].replace('"rrs"', '"rcs"', 1))
    (tmp_path / "cut.xml").write_text(SAMPLES["ring"][:500])
    (tmp_path / "idle.py").write_text("def idle(program, group, data): pass")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("verify reduce.xml", 0, "OK sample reduce: 4 ranks"),
        ("verify --algorithm reduce.xml --json", 0, '"ok": true'),
        ("verify wrong.xml --json", 1, '"ok": false'),
        ("verify cut.xml", 2, "cut.xml, line"),
        ("verify absent.xml", 2, "cannot read it"),
        ("verify reduce.xml --ranks 5", 2, "is for reduce on 4 ranks"),
        ("verify reduce.xml --root 1", 2, "with root 2"),
        ("verify reduce.xml --collective all_reduce", 2, "is for reduce"),
        ("verify reduce.xml --save absent/saved.json", 2, "absent/saved.json"),
        ("verify --algorithm ring", 2, "needs --ranks"),
        ("verify --algorithm idle.py:idle --ranks 2", 1, "FAILED"),
        ("verify --algorithm idle.py:busy --ranks 2", 2, "no function 'busy'"),
        ("verify --algorithm absent.py:idle --ranks 2", 2, "cannot load absent.py"),
        (f"verify --algorithm {STARS} --ranks 5", 0, "OK stars"),
        (f"simulate --algorithm {STARS},ring --topology switch:8 --bytes 4K --json", 0, ":stars"),
        ("simulate --algorithm reduce.xml,auto --topology ring:4 --bytes 1M", 0, "Simulated reduce"),
        ("simulate --algorithm idle.py:idle --topology ring:4 --bytes 1M", 2, "without the input"),
    ],
)
def test_commands(command, status, message, files, capsys):
    assert main(shlex.split(command)) == status
    assert message in "".join(capsys.readouterr())


def test_a_saved_built_in_simulates_alike(files, capsys):
    assert (
        main(
            [
                "verify",
                "--algorithm",
                "tree",
                "--topology",
                "ring:6",
                "--collective",
                "broadcast",
                "--root",
                "4",
                "--save",
                "t.json",
            ]
        )
        == 0
    )
    assert main(["simulate", "--algorithm", "t.json,tree", "--topology", "ring:6", "--bytes", "8M", "--json"]) == 0
    saved, built_in = json.loads(capsys.readouterr().out.splitlines()[-1])["results"]
    assert saved["seconds"] == built_in["seconds"]


def test_the_benchmark_takes_its_collective_from_a_file(files, tmp_path):
    succeeded(
        mpirun(
            4,
            *[
                "-m",
                "ringcoll.bench",
                "--algorithm",
                "reduce.xml,mpi",
                "-b",
                "4K",
                "-e",
                "4K",
                "-n",
                "2",
                "-J",
                "out.json",
            ],
        )
    )
    first = json.loads((tmp_path / "out.json").read_text())["results"][0]
    assert (first["algorithm"], first["collective"], first["wrong"]) == ("reduce.xml", "reduce", 0)


def test_the_example_runs():
    assert "got 6" in succeeded(mpirun(3, EXAMPLE))

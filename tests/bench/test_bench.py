import json

import pytest
from launch import mpirun, succeeded

import ringcoll

BENCH = ("-m", "ringcoll.bench")


def test_columns_and_json(tmp_path):
    out = succeeded(mpirun(2, *BENCH, "-b", "1K", "-e", "4K", "-f", "4", "-n", "4", "-J", tmp_path / "out.json"))
    document = json.loads((tmp_path / "out.json").read_text())
    names = ["ring", "ibing", "dual_ring", "tree", "hierarchical", "auto", "mpi"]
    assert document["version"] == 1
    assert [(r["bytes"], r["algorithm"]) for r in document["results"]] == [(b, n) for b in (1024, 4096) for n in names]
    for row in document["results"]:
        assert (row["collective"], row["topology"], row["wrong"], row["emulated"]) == ("all_reduce", "host", 0, False)
        assert row["algbw"] == pytest.approx(row["bytes"] / row["seconds"] / 1e9) == row["busbw"]
    assert "Wrong elements: 0 OK" in out


def test_compression_on_emulated_links_is_checked_and_predicted(tmp_path):
    flags = [
        "--topology=hbd:1+1",
        "--emulate",
        "--algorithm=ring",
        "-b64K",
        "-e64K",
        "-n1",
        "-J",
        tmp_path / "out.json",
    ]
    assert "compressed to int8" in succeeded(mpirun(2, *BENCH, *flags, "--compress=int8"))
    (row,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (row["compress"], row["wrong"]) == ("int8", 0)
    assert row["predicted_seconds"] == ringcoll.predict("hbd:1+1", "64K", algorithms="ring", compress="int8")[0].seconds


def test_a_command_line_of_nccl_tests(tmp_path):
    flags = [
        "-b",
        "1K",
        "-e",
        "2K",
        "-f",
        "2",
        "-g",
        "1",
        "-t",
        "1",
        "-z",
        "1",
        "-m",
        "2",
        "-a",
        "1",
        "-N",
        "2",
        "-r",
        "all",
        "-n",
        "2",
        "-T",
        "60",
        "-G",
        "0",
        "-R",
        "1",
        "-d",
        "float",
        "-o",
        "sum",
    ]
    flags += ["--collective", "reduce", "--algorithm", "auto", "--output_file", tmp_path / "out.json"]
    done = mpirun(2, *BENCH, *flags)
    lines = succeeded(done).splitlines()
    rows = [line.split() for line in lines if line[:13].strip().isdigit()]
    assert [(row[4], row[0]) for row in rows] == [(root, size) for root in "01" for size in ("1024", "2048")] * 2
    assert lines.count("# Out of bounds values : 0 OK") == 1 and "no effect here: -R" in done.stderr
    (average,) = (float(line.split()[5]) for line in lines if line.startswith("# Avg bus bandwidth    : "))
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert average == pytest.approx(sum(row["busbw"] + row["out_of_place"]["busbw"] for row in results) / 16, rel=1e-4)


def test_every_type_and_operation():
    arguments = ["-b", "9K", "-e", "9K", "-n", "1", "-d", "all", "-o", "all", "--algorithm", "auto,mpi"]
    assert "Wrong elements: 0 OK" in succeeded(mpirun(2, *BENCH, *arguments))


EACH_IN_TURN = """
import sys
from ringcoll.bench.__main__ import main
for arguments in sys.argv[1:]:
    sys.argv[1:] = ["-b", "9K", "-e", "9K", "-n", "1", "--algorithm", "ring,direct,auto,mpi", *arguments.split()]
    assert main() == 0, arguments
"""


def test_gathers_scatters_and_scans():
    cases = [f"--collective {name} -r 1" for name in ("gather", "scatter", "reduce", "reduce_scatter")]
    cases += [f"--collective {name} -d int16 -o all" for name in ("scan", "exclusive_scan")]
    assert succeeded(mpirun(3, "-c", EACH_IN_TURN, *cases)).count("Wrong elements: 0 OK") == len(cases)


SABOTAGE = """
import runpy, ringcoll
honest = ringcoll.Communicator.all_reduce
def all_reduce(self, x, **keywords):
    honest(self, x, **keywords)[-1] += self.rank
ringcoll.Communicator.all_reduce = all_reduce
runpy.run_module("ringcoll.bench", run_name="__main__")
"""


def test_a_wrong_element_on_another_rank_fails_the_run():
    done = mpirun(2, "-c", SABOTAGE, "-b", "64", "-e", "64", "-n", "1", "--algorithm", "ring")
    assert done.returncode == 1
    assert "Wrong elements: 2 FAILED" in done.stdout and "# Out of bounds values : 2 FAILED" in done.stdout


BAD_INPUT = {
    "-b 1Q": "is not a size",
    "-b 2K -e 1K": "is above",
    "-b 1T": "do not fit in memory",
    "--algorithm rung": "use one of ring",
    "-d int32 -o avg": "does not apply",
    "--topology switch:3": "has 3 ranks",
    "-g 8": "launch 16 ranks",
    "--workload step.toml": "runs on emulated links",
    "-J /no/such/folder/out.json": "cannot write",
}
ONE_AFTER_ANOTHER = """
import sys
from ringcoll.bench.__main__ import main
for arguments in sys.argv[1:]:
    sys.argv[1:] = arguments.split()
    assert main() == 2, arguments
"""


def test_bad_input_is_reported_once():
    done = mpirun(2, "-c", ONE_AFTER_ANOTHER, *BAD_INPUT)
    succeeded(done)
    assert {line: done.stderr.count(message) for line, message in BAD_INPUT.items()} == dict.fromkeys(BAD_INPUT, 1)
    assert "Traceback" not in done.stderr

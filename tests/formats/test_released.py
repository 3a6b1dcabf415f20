"""The files in released/ were written by commit 636b3f6, and must never be edited.

Each NAME.read.json is what that commit made of the topology file NAME.toml.
"""

import json
from pathlib import Path

import pytest
from launch import mpirun, succeeded

import ringcoll
from ringcoll.selection.tuning import processor_name, read_tuning, write_tuning

RELEASED = Path(__file__).with_name("released")
TUNED = """
import numpy as np, ringcoll
with ringcoll.Communicator() as comm:
    for size in (64, 256, 1024, 4096):
        assert (comm.all_reduce(np.ones(size, np.uint8)) == 2).all()
        if comm.rank == 0:
            print(comm.stats()["algorithm"])
"""


def document(name):
    return json.loads((RELEASED / name).read_text())


@pytest.mark.parametrize("name", ["graph", "levels"])
def test_a_topology_has_the_same_nodes_links_ports_and_domains(name):
    topology = ringcoll.load_topology(RELEASED / f"{name}.toml")
    found = {key: getattr(topology, key) for key in ("nodes", "ports", "domains")}
    found["links"] = [link[:5] for link in topology.links]
    assert json.loads(json.dumps(found)) == document(f"{name}.read.json")


@pytest.mark.parametrize("name", ["tree.json", "hierarchical.json"])
def test_a_schedule_is_proved_and_loses_nothing(name, tmp_path):
    ringcoll.save_schedule(ringcoll.load_schedule(RELEASED / name), tmp_path / name)
    assert json.loads((tmp_path / name).read_text()) == document(name)


def test_a_tuning_table_loses_nothing_and_is_followed(tmp_path):
    table, path = read_tuning(RELEASED / "tuning.json"), tmp_path / "again.json"
    write_tuning(table, path)
    assert json.loads(path.read_text()) == document("tuning.json")
    write_tuning(table._replace(processor=processor_name()), path)
    done = mpirun(2, "-c", TUNED, RINGCOLL_TUNING=path)
    if "is not used" in done.stderr:
        pytest.skip("the table is for two ranks with a core each")
    assert succeeded(done).split() == [row["algorithm"] for row in document("tuning.json")["rows"]]


def test_the_benchmark_still_writes_every_key_with_its_type(tmp_path):
    def kinds(value):
        return {key: kinds(inner) for key, inner in value.items()} if isinstance(value, dict) else type(value)

    succeeded(mpirun(2, "-m", "ringcoll.bench", "-b", "8", "-e", "64", "--algorithm", "auto,mpi", "-J", tmp_path / "a"))
    old, new = document("benchmark.json"), json.loads((tmp_path / "a").read_text())
    assert new["version"] == old["version"] and kinds(old).items() <= kinds(new).items()
    for before, now in zip(old["results"], new["results"], strict=True):
        assert kinds(before).items() <= kinds(now).items()
        assert all(before[key] == now[key] for key in ("collective", "algorithm", "bytes", "count", "type", "op"))

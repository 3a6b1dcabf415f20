"""Every reader, on files as editors save them and on files damaged at random."""

import json
import random
import re
from collections import Counter

import pytest
from launch import ROOT

from ringcoll import ScheduleError, TopologyError, load_schedule
from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.cluster.hostfile import read_hostfile
from ringcoll.faults.history import read_trace
from ringcoll.formats.saved import encode
from ringcoll.selection.tuning import read_tuning
from ringcoll.topology.loading import load_topology
from ringcoll.workloads.files import read_workload

HOSTS = "a slots=4 max_slots=8 # first\nuser@b:2\nn[01-03,07]\nc*2\n"
GRAPH = (ROOT / "examples/topologies/custom.toml").read_text()
LEVELS = """version = 1
[[levels]]
topology = "hbd:2x2,cross_bw=1GB/s"
shared = true
[[levels]]
topology = "khop:4x1,k=2"
"""
EVENTS = [("a", 0.5, "start"), ("b", 1, "start"), ("a", 2, "end"), ("b", 3, "end")]
TRACE = json.dumps([{"node_id": n, "event_time": t, "event_type": f"fault_{e}"} for n, t, e in EVENTS], indent=1)
SAVED = encode(schedule_for("ring", "all_reduce", load_topology("switch:3"), 0))
GPU = """<gpu id="{}" s_chunks="0">
<tb id="0" send="{peer}" recv="{peer}" chan="0">
<step s="0" type="s" srcbuf="i" srcoff="0" cnt="1" depid="-1" deps="-1"/>
<step s="1" type="rrc" srcbuf="i" srcoff="0" dstbuf="i" dstoff="0" cnt="1"/>
</tb></gpu>
"""
XML = f"""<algo name="1" coll="allreduce" ngpus="2" nchunksperloop="1" inplace="1">
{GPU.format(0, peer=1)}{GPU.format(1, peer=0)}</algo>"""
TABLE = """{"version": 1, "machine": {"ranks": 2, "hosts": 1, "ranks_per_core": 1.0, "processor": "znver5"},
"rows": [{"collective": "all_reduce", "bytes": 64, "algorithm": "ring", "chunks": 1, "slice_bytes": 8192}]}"""


def fabric(path):
    topology = load_topology(path)
    return topology.links, topology.domains


def slots(path):
    return list(Counter(read_hostfile(path)).values())


def steps(path):
    return encode(load_schedule(path)).lower()


def calls(path):
    return repr(read_workload(path, 16)).lower()


READERS = {
    "workload": (calls, (ROOT / "examples/workloads/overlap.toml").read_text(), ValueError),
    "hostfile": (slots, HOSTS, TopologyError),
    "graph": (fabric, GRAPH, TopologyError),
    "levels": (fabric, LEVELS, TopologyError),
    "trace": (read_trace, TRACE, ValueError),
    "saved schedule": (steps, SAVED, ScheduleError),
    "MSCCL XML": (steps, XML, ScheduleError),
    "tuning table": (read_tuning, TABLE, ValueError),
}
FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: re.sub(r"(?m)^| (?==)|(?<=[:=]) |$", "\t", text),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "upper case": lambda text: text.upper().replace("TRUE", "true").replace("FALSE", "false"),  # JSON's and TOML's
}
ODD_WORDS = ["", "0", "-1", "1e999", "nan", "9" * 30, "null", "true", "[]", "{}", '""', "²", "٣", *'[]{}<>"=,:*/\\\n']

every_reader = pytest.mark.parametrize(("read", "text", "error"), READERS.values(), ids=list(READERS))


@pytest.fixture
def saved_as(tmp_path):
    def save(text):
        (tmp_path / "input.toml").write_bytes(text.encode())
        return str(tmp_path / "input.toml")

    return save


@every_reader
@pytest.mark.parametrize("form", FORMS)
def test_the_form_does_not_matter(saved_as, read, text, error, form):
    assert read(saved_as(FORMS[form](text))) == read(saved_as(text))


def damaged(text, chance):
    words = re.findall(r"\w+|\W", text)
    for _ in range(chance.randint(1, 3)):
        words[chance.randrange(len(words))] = chance.choice(chance.choice([ODD_WORDS, words]))
    return "".join(words)


@every_reader
def test_a_damaged_file_is_read_or_refused_by_name(saved_as, read, text, error):
    chance = random.Random(0)
    for _ in range(300):
        path = saved_as(damaged(text, chance))
        try:
            read(path)
        except error as refusal:
            assert path in str(refusal)

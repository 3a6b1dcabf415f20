import json
import random
import re
from contextlib import suppress

import pytest
from formats.msccl_samples import SAMPLES

from ringcoll import ScheduleError, load_schedule, save_schedule
from ringcoll.algorithms.catalogue import applicable, schedule_for
from ringcoll.formats.limits import UnreadableSchedule
from ringcoll.formats.saved import encode
from ringcoll.schedule import Span
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.topology.loading import load_topology

RING = encode(schedule_for("ring", "all_reduce", load_topology("switch:3")))


def contents(schedule):
    def plain(operands):
        return [(operand.buffer, operand.ranges) if isinstance(operand, Span) else operand for operand in operands]

    programs = [[(plain(reads), plain(writes), lane) for reads, writes, lane in steps] for steps in schedule.programs]
    return schedule.name, schedule.collective, schedule.root, schedule.pipelined, programs


@pytest.mark.parametrize("spec", ["switch:1", "ring:2", "ring:5", "dies:2x2", "hbd:3+2", "mesh:2x3"])
def test_every_built_in_comes_back_exactly(spec, tmp_path):
    topology = load_topology(spec)
    for collective in COLLECTIVES:
        root = (topology.size - 1) * COLLECTIVES[collective].rooted
        for name in applicable(collective, topology):
            save_schedule(name, tmp_path / "saved", collective=collective, topology=spec, root=root)
            assert contents(load_schedule(tmp_path / "saved")) == contents(
                schedule_for(name, collective, topology, root)
            )
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_a_wrong_schedule_leaves_the_old_file(tmp_path):
    (tmp_path / "saved").write_text(RING)
    with pytest.raises(ScheduleError, match="without the input"):
        save_schedule(lambda program, group, data: None, tmp_path / "saved", topology="switch:2")
    assert (tmp_path / "saved").read_text() == RING


def test_any_letter_case(load):
    assert load(RING.upper().replace("FALSE", "false"), "utf-8-sig").collective == "all_reduce"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (RING, " ", "is empty"),
        (RING, '{"a":' * 100_000, "nested too deeply"),
        ('"version": 1', '"version": 3, "more": 0', "version 3; this ringcoll reads 1 to 2"),
        ('"root": 0,', '"root": 0', "line 7, column 3: not JSON"),
        ('"root": 0', '"root": 3', "root 3 is not a rank"),
        ('"root": 0', '"root": 0, "root": 1', "'root' twice"),
        ('"lane": 0', '"lane": true', 'rank 0, step 0: "lane" must be an integer'),
        ('"reads"', '"read"', "rank 0, step 0: the field 'read' is unknown"),
        ("rank 1", "node 1", "'node 1' is not like"),
        ("2/3:1", "2/0:1", "not a range"),
        ("2/3:1", "2/3:2", "not a range"),
        ("2/3:1", f"2/{10**19}:1", "limit .* denominator"),
        ('"ranks": [', '"ranks": [' + "[]," * 3000, "limit of 2,048 ranks"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed(old, new, message, load):
    with pytest.raises(UnreadableSchedule, match=f"sample.*{message}"):
        load(RING.replace(old, new, 1))


def test_a_small_file_cannot_ask_for_a_huge_proof(load):
    steps = [{"reads": ["data 0:1"], "writes": [f"scratch 1 {i}/4000:1"]} for i in range(4000)]
    with pytest.raises(UnreadableSchedule, match="chunks read and written"):
        load(json.dumps(json.loads(RING) | {"ranks": [steps]}))


def test_damaged_files_raise_only_schedule_error(load):
    chance = random.Random(1)
    odd = ["", "-1", "0", "1", "2", "1e9", "9" * 5000, "null", "[]", "{}", "\\ud800", "é", "<", '"', "nop", "re", "s"]
    texts = [*SAMPLES.values(), *(encode(load(text)) for text in SAMPLES.values())]
    for _ in range(1500):
        pieces = re.split(r"(\w+)", chance.choice(texts))
        digits = [at for at, piece in enumerate(pieces) if piece.isdigit()]
        for _ in range(chance.randint(1, 2)):
            if chance.random() < 0.6:
                pieces[chance.choice(digits)] = str(chance.randrange(4))
            else:
                pieces[chance.randrange(len(pieces))] = chance.choice(chance.choice([odd, pieces]))
        with suppress(ScheduleError):
            load("".join(pieces))

"""Each stated limit, just passed, through the command: it is refused by name, within a cap on time and memory."""

import json
import resource
import subprocess
import sys

import pytest
from launch import environment

MIB = 1 << 20
CAPS = {resource.RLIMIT_CPU: 30, resource.RLIMIT_AS: 1536 * MIB}  # processor seconds, so that load cannot fail a test

TOPOLOGY, HOSTFILE, SCHEDULE = "map --topology input.toml", "map --hostfile input.txt", "verify input.txt"
FAULTS = "faults --nodes 720 --gpus-per-node 4 --tp 32"
CLUSTER = "cluster --hostfile input.txt -- true"


def levels(*specs):
    return "version = 1\n" + "".join(f'[[levels]]\ntopology = "{spec}"\n' for spec in specs)


def nested_domains(depth):
    domains = "".join(f'd{level + 1} = ["d{level}"]\n' for level in range(depth))
    return f'version = 1\ndevices = ["d0"]\n[domains]\n{domains}'


def saved(ranks):
    header = {"format": "ringcoll-schedule", "version": 1, "name": "large", "collective": "all_reduce"}
    return json.dumps(header | {"ranks": ranks})


def reading(*spans):
    return [{"reads": list(spans), "writes": []}]


def chunks(count):
    """Every other one of this many chunks, which is enough to make all the cuts."""
    return "data " + " ".join(f"{index}/{count}:{index + 1}/{count}" for index in range(0, count, 2))


def xml(body, ranks=1, chunks=1):
    return f'<algo coll="allreduce" ngpus="{ranks}" nchunksperloop="{chunks}"><gpu id="0">{body}</gpu></algo>'


def long_search(steps):
    """Each step of one thread block reads what another block wrote, and only the first waits for it directly."""
    copy = '<step s="{}" type="cpy" srcbuf="o" srcoff="0" dstbuf="s" dstoff="{}" {}/>'
    readers = "".join(copy.format(step, step, 'depid="0" deps="0"' * (step == 0)) for step in range(steps))
    writer = '<step s="0" type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0"/>'
    text = xml(f'<tb id="0">{writer}</tb><tb id="1">{readers}</tb>')
    return text.replace('<gpu id="0"', f'<gpu id="0" s_chunks="{steps}"')


def trace(day):
    return json.dumps([{"node_id": "a", "event_time": day, "event_type": "fault_start"}])


# The command, its file (text, a function that gives the text, or a size in bytes), and what the message must hold.
CASES = {
    "devices": ("map --topology ring:16385", "", "limit of 16,384"),
    "devices of a huge mesh": ("map --topology mesh:100000x100000", "", "limit of 16,384"),
    "devices of a graph": (TOPOLOGY, f"version = 1\ndevices = {[f'd{n}' for n in range(16_385)]}", "limit of 16,384"),
    "devices after nesting": (TOPOLOGY, levels("ring:113", "ring:145"), "limit of 16,384"),
    "links after nesting": (TOPOLOGY, levels(*["dies:1x16"] * 3, *["switch:1"] * 3, "dies:1x4"), "limit of 1,000,000"),
    "dies": ("map --topology dies:2x17", "", "limit of 16"),
    "devices of a node": ("map --topology khop:4x17,k=2", "", "limit of 16"),
    "levels": (TOPOLOGY, levels(*["ring:1"] * 17), "limit of 16 levels"),
    "depth of domains": (TOPOLOGY, nested_domains(17), "limit of 16 nested domains"),
    "topology file": (TOPOLOGY, 16 * MIB + 1, "limit of 16 MiB"),
    "hostfile": (HOSTFILE, 2 * MIB + 1, "limit of 2 MiB"),
    "slots": (HOSTFILE, "a slots=16384\nb slots=1", "limit of 16,384"),
    "hosts of a range": (HOSTFILE, "n[1-16385]", "limit of 16,384"),
    "hosts of a cluster": (CLUSTER, "n[1-33]", "at most 32 hosts"),
    "ranks of a cluster": (CLUSTER, "a:257", "256 ranks"),
    "schedule file": (SCHEDULE, 64 * MIB + 1, "limit of 64 MiB"),
    "ranks": (SCHEDULE, saved([[]] * 2049), "limit of 2,048 ranks"),
    "steps": (SCHEDULE, lambda: saved([[{}] * 1_000_001]), "limit of 1,000,000 steps"),
    "chunks": (SCHEDULE, lambda: saved([reading(chunks(65_537))]), "limit of 65,536 chunks"),
    "denominator": (SCHEDULE, saved([reading(f"data 0:1/{10**18 + 1}")]), f"limit of {10**18:,}"),
    "chunks touched": (SCHEDULE, saved([reading(chunks(4883)), *[[]] * 2047]), "limit of 10,000,000 chunks"),
    "ranks in XML": (SCHEDULE, xml("", ranks=2049), "2,048"),
    "chunks in XML": (SCHEDULE, xml("", chunks=65_537), "65,536"),
    "XML elements": (SCHEDULE, lambda: xml("<tb/>" * 999_999), "limit of 1,000,000 elements"),
    "search for races": (SCHEDULE, lambda: long_search(4500), "limit of 10,000,000 steps visited"),
    "steps of an algorithm": ("verify --algorithm ring --ranks 3200", "", "limit of 10,000,000 steps"),
    "trace file": (f"{FAULTS} input.txt", 16 * MIB + 1, "limit of 16 MiB"),
    "days": (f"{FAULTS} input.txt", trace(36_500.5), "36500"),
    "nodes": (f"{FAULTS} --rate 1% --nodes 100001", "", "limit of 100,000 nodes"),
    "GPUs of a node": (f"{FAULTS} --rate 1% --gpus-per-node 1025", "", "of 1,024 GPUs"),
    "designs": (f"{FAULTS} --rate 1% --design" + " big-switch" * 33, "", "32 designs"),
    "seeds": (f"{FAULTS} --rate 1% --seeds 1001", "", "1000 seeds"),
    "faults": (f"{FAULTS} --rate 38% --nodes 100000", "", "limit of 1,000,000"),
    "dead nodes": (f"{FAULTS} --rate 5% --nodes 6500", "", "limit of 4,000,000"),
    "work": (f"{FAULTS} --rate 5% --nodes 2048 --seeds 100", "", "limit on work"),
}


def apply_caps():
    for kind, cap in CAPS.items():
        resource.setrlimit(kind, (cap, cap))


@pytest.mark.parametrize(("command", "content", "message"), CASES.values(), ids=list(CASES))
def test_a_passed_limit_is_named(tmp_path, command, content, message):
    with open(tmp_path / ("input.toml" if command == TOPOLOGY else "input.txt"), "w") as file:
        if isinstance(content, int):
            file.truncate(content)
        else:
            file.write(content() if callable(content) else content)
    done = subprocess.run(
        [sys.executable, "-m", "ringcoll", *command.split()],
        cwd=tmp_path,
        env=environment(),
        preexec_fn=apply_caps,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert message in done.stderr

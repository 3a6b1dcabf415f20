import json

import pytest

from ringcoll import load_topology
from ringcoll.cli import main
from ringcoll.workloads.simulation import simulate_workload
from ringcoll.workloads.transformer import Model, Training, training_step

MODEL = Model(layers=8, hidden=1024, feed_forward=4096, sequence=512)
RINGS = [(rank, rank + 1) for rank in range(0, 16, 2)]


def test_with_free_links_a_step_is_its_arithmetic_and_the_pipelines_bubble():
    """A token takes 72h² + 12sh operations a layer, and 4 stages on 6 microbatches idle for 3 in 9."""
    calls = training_step(MODEL, Training(batch=12, flops=1e12, pipeline=4), RINGS)
    timeline = simulate_workload(calls, load_topology("switch:16,bw=1000000TB/s,lat=0"))
    operations = 12 * 512 * 8 * (72 * 1024**2 + 12 * 512 * 1024)
    assert timeline.seconds == pytest.approx(operations / 16e12 * 9 / 6, rel=1e-6)
    assert timeline.waiting == pytest.approx(3 / 9, rel=1e-6)


def test_the_groups_and_bytes_of_a_mixture_of_experts():
    model = Model(layers=1, hidden=1024, feed_forward=2048, sequence=512, experts=8, top_k=2)
    calls = {call.name: call for call in training_step(model, Training(8, 1e12, expert_parallel=4), RINGS)}
    found = {
        name: (calls[name].groups[0], calls[name].bytes) for name in calls if "gradients" in name or "forward" in name
    }
    assert found["forward 0, layer 0, attention, sum"] == ((0, 1), 512 * 1024 * 2)
    assert found["forward 0, layer 0, network, dispatch"] == ((0, 2, 4, 6), 512 * 1024 * 2)
    assert found["gradients, layer 0"] == (tuple(range(0, 16, 2)), 4 * 1024**2)
    assert found["gradients of experts, layer 0"] == ((0, 8), 2 * 2 * 1024 * 2048)


@pytest.mark.parametrize("spec", ["dgx-a100:2", "khop:9x2,failed=4"])
def test_the_command_writes_what_it_simulates(spec, tmp_path, capsys):
    flags = ["--layers", "4", "--hidden", "512", "--batch", "4", "--tp", "4", "--pp", "2", "--json"]
    assert main(["transformer", "--topology", spec, *flags, "-o", str(tmp_path / "a.toml")]) == 0
    made = json.loads(capsys.readouterr().out)
    assert main(["simulate", "--topology", spec, "--workload", str(tmp_path / "a.toml"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["calls"] == made["calls"] and made["dp"] == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tp 4 --dp 3", "room for 2"),
        ("--pp 8", "as many layers"),
        ("--ep 2", "must divide"),
        ("--batch 999999", "limit of"),
    ],
)
def test_impossible_steps(flags, words, capsys):
    assert main(["transformer", *f"--topology switch:8 --layers 4 --hidden 8 --batch 4 {flags}".split()]) == 2
    assert words in capsys.readouterr().err

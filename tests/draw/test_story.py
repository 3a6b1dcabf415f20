import pytest

from ringcoll.algorithms.catalogue import applicable, schedule_for
from ringcoll.draw.story import tell
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.simulate import Simulator
from ringcoll.topology.loading import load_topology


@pytest.mark.parametrize("spec", ["dies:3x2", "mesh:2x2", "ring:1"])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_message_is_told_and_every_result_fills(spec, collective):
    topology = load_topology(spec)
    for name in applicable(collective, topology):
        simulator = Simulator(schedule_for(name, collective, topology), topology)
        story = tell(simulator)
        assert not story["moves"][0]
        assert sum(map(len, story["moves"])) == len(simulator.traffic.route_of)
        held = {(rank, chunk): story["sets"][s][0] for gains in story["gains"] for rank, chunk, s in gains}
        for rank, due in enumerate(story["due"]):
            assert [held[rank, chunk] for chunk in due] == [story["whole"][rank]] * len(due)
        for moves in story["moves"]:
            assert len({route for route, *_ in moves}) == len(moves)  # one message a route a round


def test_a_rank_of_an_exclusive_scan_never_counts_its_own_input():
    topology = load_topology("ring:4")
    story = tell(Simulator(schedule_for("ring", "exclusive_scan", topology), topology))
    assert story["whole"][1:] == [1, 2, 3] and not story["gains"][0]
    told = [(rank, story["sets"][s][0]) for gains in story["gains"] for rank, _, s in gains]
    assert told == [(1, 1), (2, 2), (3, 3)]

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
        assert sum(map(len, story["moves"])) == len(simulator.route_of)
        held = {(rank, chunk): story["sets"][s][0] for gains in story["gains"] for rank, chunk, s in gains}
        assert {held[rank, chunk] for rank, due in enumerate(story["due"]) for chunk in due} == {story["whole"]}
        for moves in story["moves"]:
            assert len({route for route, *_ in moves}) == len(moves)  # one message a route a round

"""Fires the steps of several schedules in the order of time. `simulate/network.py` states the model."""

from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.graphs.heaps import pop, push
from ringcoll.kernels.graphs.tables import NOTHING, Clock, Crossing, Run

_EVENT_BITS = 32  # a heap's value is a run's number, and then its event's


@compiled
def _run_of(clock: Clock, number: int) -> Run:
    run = clock.runs[number]
    assert run
    return run


@compiled
def _release(clock: Clock, run: Run, number: int, event: int, time: float) -> None:
    time = run.times[event] = max(run.times[event], time)
    run.waits[event] -= 1
    if run.waits[event] == 0:
        push(clock.heap, time, number << _EVENT_BITS | event)


@compiled
def _hold(clock: Clock, resource: int, seconds: float) -> float:
    if clock.crossing == Crossing.ALONE:
        return clock.now + seconds
    passed = clock.free_at[resource] = max(clock.free_at[resource], clock.now) + seconds
    return passed


@compiled
def _arrival(clock: Clock, run: Run, route: int, size: float) -> float:
    graph, passed = clock.graph, clock.now
    for index in range(run.ends[route], run.ends[route + 1]):
        number = run.link_map[run.links[index]]
        if clock.crossing == Crossing.IN_ROUNDS:
            passed = max(passed, _hold(clock, number, 1.0))
            continue
        link, part = graph.links[number], size * run.shares[index]
        passed = max(passed, _hold(clock, number, link.message_seconds + part * graph.byte_seconds[number]))
        for place in range(link.first_port, link.end_port):
            port = graph.ports[place]
            passed = max(passed, _hold(clock, port, link.message_seconds + part * graph.byte_seconds[port]))
    return passed if clock.crossing == Crossing.IN_ROUNDS else passed + run.latencies[route]


@compiled
def _fire(clock: Clock, run: Run, number: int, event: int) -> None:
    row = event % run.step_count
    base, step, following = event - row, run.steps[row], run.steps[row + 1]
    for message in range(step.first_message, following.first_message):
        arrival = _arrival(clock, run, run.routes[message], step.share * run.slice_bytes)
        _release(clock, run, number, base + run.receivers[message], arrival)
    for index in range(step.first_follower, following.first_follower):
        _release(clock, run, number, base + run.followers[index], clock.now)
    later = base + run.window * run.step_count
    if step.lane_start != NOTHING and later < run.slices * run.step_count:
        _release(clock, run, number, later + step.lane_start, clock.now)


@entry
@compiled
def begin(clock: Clock) -> int:
    """Start the newest run now."""
    number = clock.run_count - 1
    run = _run_of(clock, number)
    for index in range(run.slices):
        for row in range(run.step_count):
            step, event = run.steps[row], index * run.step_count + row
            run.waits[event] = step.waits + (step.starts_lane if index >= run.window else 0) + 1
            _release(clock, run, number, event, clock.now)
    return number


@entry
@compiled
def advance(clock: Clock) -> int:
    """Returns the number of the first run to end, or NOTHING when no more is due before `until`."""
    while clock.heap.count and clock.heap.entries[0].key < clock.until:
        clock.now = clock.heap.entries[0].key
        value = pop(clock.heap)
        number = value >> _EVENT_BITS
        run = _run_of(clock, number)
        _fire(clock, run, number, value - (number << _EVENT_BITS))
        run.unfired -= 1
        if run.unfired == 0:
            return number
    return NOTHING

"""Fires the steps of several schedules in the order of time. `simulate/network.py` states the model."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, doubles, ints, rows, words
from ringcoll.kernels.graphs.heaps import entry_at, pop, push
from ringcoll.kernels.graphs.routing import graph_at, link_at
from ringcoll.kernels.graphs.tables import ALONE, IN_ROUNDS, NOTHING, Clock, EventRow, Job

clock_at, job_at, step_at = map(rows, (Clock, Job, EventRow))
_EVENT_BITS = 32  # a heap's value is a job's number, and then its event's


@compiled
def _release(clock: Any, job: Any, number: int, event: int, time: float) -> None:
    time = doubles(job.times)[event] = max(doubles(job.times)[event], time)
    ints(job.waits)[event] -= 1
    if ints(job.waits)[event] == 0:
        push(clock.heap, time, number << _EVENT_BITS | event)


@compiled
def _hold(clock: Any, resource: int, seconds: float) -> float:
    if clock.crossing == ALONE:
        return clock.now + seconds
    passed = doubles(clock.free_at)[resource] = max(doubles(clock.free_at)[resource], clock.now) + seconds
    return passed


@compiled
def _arrival(clock: Any, job: Any, route: int, size: float) -> float:
    graph, passed = graph_at(clock.graph, 0), clock.now
    for index in range(words(job.ends)[route], words(job.ends)[route + 1]):
        number = words(job.link_map)[ints(job.links)[index]]
        if clock.crossing == IN_ROUNDS:
            passed = max(passed, _hold(clock, number, 1.0))
            continue
        link, part = link_at(graph.links, number), size * doubles(job.shares)[index]
        passed = max(passed, _hold(clock, number, link.message_seconds + part * doubles(graph.byte_seconds)[number]))
        for place in range(link.first_port, link.end_port):
            port = words(graph.ports)[place]
            passed = max(passed, _hold(clock, port, link.message_seconds + part * doubles(graph.byte_seconds)[port]))
    return passed if clock.crossing == IN_ROUNDS else passed + doubles(job.latencies)[route]


@compiled
def _fire(clock: Any, job: Any, number: int, event: int) -> None:
    row = event % job.step_count
    base, step, following = event - row, step_at(job.steps, row), step_at(job.steps, row + 1)
    for message in range(step.first_message, following.first_message):
        arrival = _arrival(clock, job, ints(job.routes)[message], step.share * job.slice_bytes)
        _release(clock, job, number, base + ints(job.receivers)[message], arrival)
    for index in range(step.first_follower, following.first_follower):
        _release(clock, job, number, base + ints(job.followers)[index], clock.now)
    later = base + job.window * job.step_count
    if step.lane_start != NOTHING and later < job.slices * job.step_count:
        _release(clock, job, number, later + step.lane_start, clock.now)


def begin(clock_address: int) -> int:
    """Start the newest job now."""
    clock = clock_at(clock_address, 0)
    number = clock.job_count - 1
    job = job_at(words(clock.jobs)[number], 0)
    for index in range(job.slices):
        for row in range(job.step_count):
            step, event = step_at(job.steps, row), index * job.step_count + row
            ints(job.waits)[event] = step.waits + (step.starts_lane if index >= job.window else 0) + 1
            _release(clock, job, number, event, clock.now)
    return number


def advance(clock_address: int) -> int:
    """Returns the number of the first job to end, or NOTHING when no more is due before `until`."""
    clock = clock_at(clock_address, 0)
    while clock.heap.count and entry_at(clock.heap.entries, 0).key < clock.until:
        clock.now = entry_at(clock.heap.entries, 0).key
        value = pop(clock.heap)
        number = value >> _EVENT_BITS
        job = job_at(words(clock.jobs)[number], 0)
        _fire(clock, job, number, value - (number << _EVENT_BITS))
        job.unfired -= 1
        if job.unfired == 0:
            return number
    return NOTHING

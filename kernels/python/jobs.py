"""A job's life: its memory, the legs that the executor runs for it, and the result that it makes.

Most jobs have one leg. Where lengths are ragged, the output may have to be made between hearing the lengths and
moving the blocks. Where the schedule relays blocks, or the lengths are in doubt, there is also a census: an
all-gather of each rank's row of counts.
"""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import (
    address_of,
    calloc,
    compiled,
    free,
    inlined,
    memcpy,
    memmove,
    mix,
    quotient,
    words,
)
from ringcoll.kernels.executor.binder import bind
from ringcoll.kernels.executor.driver import begin
from ringcoll.kernels.executor.records import axis_at, element_at, plan_at
from ringcoll.kernels.executor.streams import MOVING
from ringcoll.kernels.executor.strided import copy_strided
from ringcoll.kernels.layouts.call import (
    ALL_GATHER,
    ALL_TO_ALL,
    ANY_LENGTH,
    COUNTED,
    COUNTS,
    ENDLESS,
    GATHER,
    RAGGED,
    SCATTER,
    Call,
)
from ringcoll.kernels.layouts.python import (
    AS_GIVEN,
    COUNTS_DISAGREE,
    MISFIT,
    MOST_AXES,
    MOVED_TO_FRONT,
    NEW_ARRAY,
    NEW_BYTES,
    OUT,
    TOO_THIN,
    Job,
)
from ringcoll.kernels.layouts.shared import OPEN
from ringcoll.kernels.layouts.state import BOUNCE_BYTES
from ringcoll.kernels.python.objects import (
    bytes_data,
    call_objects,
    call_word,
    drop,
    first_listed,
    from_word,
    interpreter,
    job_at,
    new_bytes,
    new_list,
    new_tuple,
    no_memory,
    set_list_item,
    set_tuple_item,
    taken_word,
)
from ringcoll.kernels.python.views import describe, fill, lay_end_to_end, release_view

NEW, COUNTING, LISTENING, RUNNING, CHECKING, ENDED = range(6)  # a job's stages
# How a leg's end leaves the job. After the last, the other ranks must be told that this one has given up.
GOES_ON, FINISHED, REFUSED, BROKEN = range(4)

_JOB_BYTES = ctypes.sizeof(Job)
_ARRAYS = 8  # of a word for each rank: both sides' counts, starts and strides, and two for the census
_AXES_BYTES = 16 * MOST_AXES
_BLANK_BYTES = ctypes.sizeof(Call) + Job.call.offset


@inlined
def new_job(state: Any, kind: int) -> int:
    """Zero with an exception set, if there is no memory."""
    address, row = state.queue.spare, 8 * state.size
    if address:
        state.queue.spare = job_at(address, 0).next
        fill(address, _BLANK_BYTES // 8, 0)
    else:
        address = calloc(1, _JOB_BYTES + _ARRAYS * row + 4 * _AXES_BYTES)
        if not address:
            return no_memory()
        axes = address + _JOB_BYTES + _ARRAYS * row
        for view in (job_at(address, 0).source, job_at(address, 0).target):
            view.strides.axes, view.strides.runs, view.strides.run_count = axes, address_of(view.run), 1
            view.copied_axes = axes + _AXES_BYTES
            axes += 2 * _AXES_BYTES
    job, arrays = job_at(address, 0), address + _JOB_BYTES
    call = job.call
    call.kind, call.name, call.element = kind, kind, interpreter().byte
    call.input.counts, call.input.starts = arrays, arrays + row
    call.output.counts, call.output.starts = arrays + 2 * row, arrays + 3 * row
    job.spare_words = arrays + 4 * row
    return address


@inlined
def release_job(state: Any, job: Any) -> None:
    release_view(job.source)
    release_view(job.target)
    if job.matrix:
        free(job.matrix)
    drop(job.result)
    drop(job.error)
    drop(job.handle)
    drop(job.call.algorithm)
    drop(job.held)
    owner, job.next = job.owner, state.queue.spare
    state.queue.spare = address_of(job)
    drop(owner)


@compiled
def refuse(state: Any, job: Any, fault: int, culprit: int, wanted: int) -> bool:
    """Have Python raise the error for a fault. Returns False."""
    job.fault, job.culprit, job.wanted = fault, culprit, wanted
    drop(call_word(state.hooks.refuse, address_of(job), 0))
    return False


@inlined
def find_plan(state: Any, call: Any) -> bool:
    """Returns False with an exception set, if the algorithm does not apply or fails its proof."""
    key = call.name | call.operation << 8 | call.lengths << 16 | call.runs_ahead << 20 | call.root << 24
    key = mix(mix(0, key) + call.algorithm_hash, call.element)
    address = first_listed(state.plans, key)
    while address:
        plan = plan_at(address, 0)
        if plan.key == key and plan.first_bytes <= call.size <= plan.last_bytes:
            break
        address = plan.next
    if not address:
        call.plan = key
        address = taken_word(call_word(state.hooks.plan, address_of(call), 0))
    call.plan = address
    return address != 0


@compiled
def hash_counts(counts: int, count: int, start: int) -> int:
    for index in range(count):
        start = mix(start + 1, words(counts)[index])
    return start


@compiled
def new_array(job: Any, rows: int) -> bool:
    """Make the result, with the input's type and this many of its rows."""
    source = job.source
    shape = new_tuple(max(source.axes, 1))
    for axis in range(max(source.axes, 1) if shape else 0):
        set_tuple_item(shape, axis, from_word(words(source.shape)[axis] if axis else rows))
    job.result = call_objects(interpreter().make_empty, shape, element_at(source.element, 0).dtype) if shape else 0
    drop(shape)
    return job.result != 0 and describe(job.target, job.call.output, job.result, OUT)


@compiled
def stand_in_for_empty_rows(view: Any, side: Any) -> None:
    """Ragged lengths are bytes, which cannot count rows that have none. So each such row travels as a spare byte."""
    if view.row_bytes == 0:
        view.strides.axis_count, view.strides.item_bytes, view.strides.swap_bytes, view.run.end = 1, 1, 0, 1
        axis_at(view.strides.axes, 0).length, axis_at(view.strides.axes, 0).stride = ENDLESS, 0
        side.address, side.strides, side.size = view.strides.axes + 16, address_of(view.strides), view.rows


@compiled
def _new_bytes(state: Any, job: Any) -> bool:
    """A bytes object for each peer's block, or for the root's alone."""
    call = job.call
    job.result = 0 if job.makes == NEW_BYTES else new_list(state.size)
    for peer in range(state.size):
        if job.makes != NEW_BYTES or peer == call.root:
            block = new_bytes(0, words(call.output.counts)[peer]) if job.result or job.makes == NEW_BYTES else 0
            if not block:
                return False
            words(call.output.starts)[peer] = bytes_data(block)
            if job.makes == NEW_BYTES:
                job.result = block
            else:
                set_list_item(job.result, peer, block)
    return True


@compiled
def _make_room(state: Any, job: Any) -> bool:
    """For the lengths that an open call has heard. Returns False with an exception set."""
    call = job.call
    total = lay_end_to_end(call.output, state.size)
    if job.makes == AS_GIVEN:
        call.misfit, call.misfit_bytes = -1 if total != call.output.size else 0, total
    elif job.makes == NEW_ARRAY:
        if not new_array(job, quotient(total, job.unit_bytes)):
            return False
        stand_in_for_empty_rows(job.target, call.output)
    else:
        return _new_bytes(state, job)
    return True


@compiled
def _start(state: Any, job: Any, call: Any, stage: int) -> int:
    plan = plan_at(call.plan, 0)
    if plan.table and not bind(state, call, plan):
        refuse(state, job, TOO_THIN, 0, call.plan)
        return REFUSED
    job.stage, job.has_news = stage, not begin(state, call)
    return GOES_ON


@compiled
def _start_census(state: Any, job: Any, stage: int) -> int:
    """A rank's row has what it sends to each peer, what it expects from each, and the room in its output."""
    call, census, size = job.call, job.census, state.size
    row_bytes = 8 * (2 * size + 1)
    job.matrix = calloc(size, row_bytes)
    if not job.matrix:
        no_memory()
        return BROKEN
    own = job.matrix + state.rank * row_bytes
    memcpy(own, call.input.counts, 8 * size)
    memcpy(own + 8 * size, call.output.counts, 8 * size)
    if call.claims & OPEN:
        fill(own + 8 * size, size, ANY_LENGTH)
    words(own)[2 * size] = call.output.size if call.claims & OPEN and job.makes == AS_GIVEN else ANY_LENGTH
    census.kind, census.name, census.element, census.in_place = ALL_GATHER, COUNTS, interpreter().byte, 1
    census.size, census.count, census.counts_hash = size * row_bytes, row_bytes, call.counts_hash
    for side in (census.input, census.output):
        side.address, side.size = job.matrix, census.size
        side.counts, side.starts = job.spare_words + 16 * size, job.spare_words + 24 * size
    fill(census.input.counts, size, row_bytes)
    lay_end_to_end(census.input, size)
    census.blocks = census.input.counts
    return _start(state, job, census, stage) if find_plan(state, census) else BROKEN


@compiled
def _counts_meet(state: Any, job: Any) -> bool:
    size = state.size
    for target in range(size):
        row, total = words(job.matrix + 8 * (2 * size + 1) * target), 0
        for source in range(size):
            sent = words(job.matrix)[(2 * size + 1) * source + target]
            total += sent
            if row[size + source] != ANY_LENGTH and row[size + source] != sent:
                return False
        if row[2 * size] != ANY_LENGTH and row[2 * size] != total:
            return False
    return True


@compiled
def _start_counted(state: Any, job: Any) -> int:
    """Every rank now knows every length, so any schedule can run."""
    call, size, matrix = job.call, state.size, words(job.matrix)
    row_words = 2 * size + 1
    for source in range(size):
        words(call.output.counts)[source] = matrix[source * row_words + state.rank]
    if call.claims & OPEN and not _make_room(state, job):
        return BROKEN
    call.blocks, call.row_words = job.matrix, row_words if call.kind == ALL_TO_ALL else 0
    if call.kind == SCATTER:
        call.blocks += 8 * row_words * call.root
    elif call.kind == GATHER or call.kind == ALL_GATHER:
        call.blocks = job.spare_words + 16 * size
        for source in range(size):
            words(call.blocks)[source] = matrix[source * row_words + call.root]
    call.counts_hash = 0
    for source in range(size if call.row_words else 1):
        row, total = call.blocks + 8 * source * call.row_words, 0
        for block in range(size):
            total += words(row)[block]
        call.size, call.counts_hash = max(call.size, total), hash_counts(row, size, call.counts_hash)
    call.lengths = COUNTED
    return _start(state, job, call, RUNNING) if find_plan(state, call) else REFUSED


@compiled
def _write_identity(state: Any, call: Any, plan: Any) -> None:
    output, part = call.output, min(call.output.size, quotient(BOUNCE_BYTES, plan.item_bytes) * plan.item_bytes)
    for offset in range(0, part, plan.item_bytes):
        memcpy(state.bounce + offset, plan.identity, plan.item_bytes)
    for offset in range(0, output.size, max(part, 1)):
        if output.strides:
            copy_strided(output.strides, output.address, offset, state.bounce, min(part, output.size - offset), False)
        else:
            memcpy(output.address + offset, state.bounce, min(part, output.size - offset))


@compiled
def next_leg(state: Any, job: Any) -> int:
    """Call this at a job's start and at the end of each leg. An outcome that is bad comes with an exception."""
    call, plan = job.call, plan_at(job.call.plan, 0)
    if job.stage == NEW:
        if call.lengths == RAGGED and not plan.stream:
            return _start_census(state, job, COUNTING)
        return _start(state, job, call, LISTENING if call.claims & OPEN else RUNNING)
    if job.stage == LISTENING:
        job.stage, state.stage = RUNNING, MOVING
        return GOES_ON if _make_room(state, job) else BROKEN
    if job.stage == RUNNING:
        if call.is_suspect:
            return _start_census(state, job, CHECKING)
        if call.misfit:
            refuse(state, job, MISFIT, call.misfit - 1, call.misfit_bytes)
            return BROKEN
        if job.makes == MOVED_TO_FRONT:
            memmove(call.input.address, call.output.address, call.output.size)
        if plan.identity:
            _write_identity(state, call, plan)
        return FINISHED
    if not _counts_meet(state, job):
        refuse(state, job, COUNTS_DISAGREE, 0, 0)
        return REFUSED
    return _start_counted(state, job) if job.stage == COUNTING else FINISHED

"""Describes the call that an mpi4py method's arguments stand for.

Ranks may describe the same data with different datatypes, so the collectives that only move it move bytes.
Each function returns ACCELERATED, a reason to leave the call to MPI, or RAISED with an exception set.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, memcpy, quotient, words
from ringcoll.kernels.dropin.forms import datatype_at, is_in_place, read_even, read_typed, read_vector
from ringcoll.kernels.executor.blocks import pack_block
from ringcoll.kernels.layouts.call import (
    ALL_GATHER,
    ALL_TO_ALL,
    BARRIER,
    BROADCAST,
    EXCLUSIVE_SCAN,
    GATHER,
    RAGGED,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
)
from ringcoll.kernels.layouts.dropin import ACCELERATED, EVEN, RECVBUF, RECVCOUNTS, SENDBUF, TYPED, UNSUPPORTED, WRONG
from ringcoll.kernels.layouts.python import BEYOND_BUFFER, MOVED_TO_FRONT, OTHER_BLOCK, OVERLAP
from ringcoll.kernels.layouts.shared import CONSTRAINED
from ringcoll.kernels.python.jobs import hash_counts, refuse
from ringcoll.kernels.python.objects import bytes_data, new_bytes
from ringcoll.kernels.python.views import fill, lay_end_to_end, only_peer, read_integers, scale_counts

RAISED = -1


@compiled
def _refused(state: Any, job: Any, fault: int, culprit: int, wanted: int) -> int:
    refuse(state, job, fault, culprit, wanted)
    return RAISED


@compiled
def _read(state: Any, job: Any, place: int, shape: int, blocks: int, is_written: bool) -> int:
    """Read one form of a collective that moves data. With several blocks, its counts and starts are filled in."""
    view, side = (job.target, job.call.output) if place == RECVBUF else (job.source, job.call.input)
    form, size = words(job.values)[place], state.size
    if shape == TYPED:
        datatype = read_typed(view, side, form, size, is_written, job.spare_words + 8 * size * place)
    elif shape != EVEN:
        datatype = read_vector(view, side, form, size, is_written)
    else:
        datatype = read_even(view, side, form, max(blocks, 1), is_written, False)
        if blocks:
            fill(side.counts, size, quotient(side.size, size))
            lay_end_to_end(side, size)
    if not datatype:
        return WRONG
    job.unit_bytes = view.row_bytes if place == RECVBUF or not job.unit_bytes else job.unit_bytes
    return _refused(state, job, BEYOND_BUFFER, place, view.rows) if view.rows else ACCELERATED


@compiled
def _alias(state: Any, part: Any, whole: Any) -> None:
    """The side that has only this rank's block finds it where the other side has it."""
    part.address, part.strides, part.size = whole.address, whole.strides, words(whole.counts)[state.rank]
    fill(part.starts, state.size, words(whole.starts)[state.rank])


@compiled
def _overlap(a: Any, b: Any) -> bool:
    return not (a.strides or b.strides) and -b.size < b.address - a.address < a.size and min(a.size, b.size) > 0


@compiled
def _broadcast(state: Any, job: Any) -> int:
    call = job.call
    outcome = _read(state, job, RECVBUF, EVEN, 0, state.rank != call.root)
    call.input.address, call.input.strides, call.input.size = call.output.address, call.output.strides, call.output.size
    call.size = call.count = call.output.size
    call.in_place = call.runs_ahead = 1
    return outcome


@compiled
def _gather(state: Any, job: Any, shape: int) -> int:
    call, size = job.call, state.size
    receives = call.kind == ALL_GATHER or state.rank == call.root
    outcome = _read(state, job, RECVBUF, shape, size, True) if receives else ACCELERATED
    call.in_place = receives and is_in_place(words(job.values)[SENDBUF])
    if not (outcome or call.in_place):
        outcome = _read(state, job, SENDBUF, EVEN, 0, False)
    if outcome:
        return outcome
    own = words(call.output.counts)[state.rank] if receives else call.input.size
    if not call.in_place and call.input.size != own:
        return _refused(state, job, OTHER_BLOCK, SENDBUF, own)
    only_peer(call.input, size, call.root if call.kind == GATHER else -1, own)
    if receives and not (call.input.strides or call.output.strides):
        call.in_place |= call.input.address == call.output.address + words(call.output.starts)[state.rank]
    if call.in_place:
        _alias(state, call.input, call.output)
    elif receives and shape == EVEN and _overlap(call.input, call.output):
        return _refused(state, job, OVERLAP, SENDBUF, 0)
    if not receives:
        only_peer(call.output, size, -1, 0)
    if call.kind == GATHER:
        call.lengths = RAGGED
    else:
        call.blocks, call.size, call.count = call.output.counts, call.output.size, call.output.size
        call.counts_hash = hash_counts(call.blocks, size, 0)
    return ACCELERATED


@compiled
def _scatter(state: Any, job: Any, shape: int) -> int:
    call, size = job.call, state.size
    is_root, call.lengths = state.rank == call.root, RAGGED
    outcome = _read(state, job, SENDBUF, shape, size, False) if is_root else ACCELERATED
    call.in_place = is_root and is_in_place(words(job.values)[RECVBUF])
    if not (outcome or call.in_place):
        outcome = _read(state, job, RECVBUF, EVEN, 0, True)
    if outcome:
        return outcome
    own = words(call.input.counts)[state.rank] if is_root else call.output.size
    if not call.in_place and call.output.size != own:
        return _refused(state, job, OTHER_BLOCK, RECVBUF, own)
    only_peer(call.output, size, call.root, own)
    if call.in_place:
        _alias(state, call.output, call.input)
    if not is_root:
        only_peer(call.input, size, -1, 0)
    return ACCELERATED


@compiled
def _send_from_copy(state: Any, job: Any) -> int:
    """Blocks with counts cannot trade places, so in place they leave from a packed copy."""
    source, target = job.call.input, job.call.output
    job.held = new_bytes(0, target.size)
    if not job.held:
        return RAISED
    source.address, source.size = bytes_data(job.held), target.size
    memcpy(source.counts, target.counts, 8 * state.size)
    lay_end_to_end(source, state.size)
    for peer in range(state.size):
        packed = source.address + words(source.starts)[peer]
        pack_block(target, peer, packed)
    return ACCELERATED


@compiled
def _all_to_all(state: Any, job: Any, shape: int) -> int:
    call, source, target = job.call, job.call.input, job.call.output
    outcome, in_place = _read(state, job, RECVBUF, shape, state.size, True), is_in_place(words(job.values)[SENDBUF])
    if not (outcome or in_place):
        outcome = _read(state, job, SENDBUF, shape, state.size, False)
    if outcome:
        return outcome
    if shape != EVEN:
        call.lengths, call.claims = RAGGED, CONSTRAINED
        return _send_from_copy(state, job) if in_place else ACCELERATED
    if not in_place and source.size != target.size:
        return _refused(state, job, OTHER_BLOCK, SENDBUF, target.size)
    call.in_place = in_place or (source.address == target.address and source.strides == target.strides)
    if call.in_place:
        source.address, source.strides, source.size = target.address, target.strides, target.size
        memcpy(source.counts, target.counts, 16 * state.size)  # the starts too
    elif _overlap(source, target):
        return _refused(state, job, OVERLAP, SENDBUF, 0)
    call.blocks, call.size, call.count = target.counts, target.size, target.size
    return ACCELERATED


@compiled
def _divide(state: Any, job: Any, extent: int) -> bool:
    """The blocks of a reduce-scatter."""
    call, counts, size = job.call, words(job.values)[RECVCOUNTS], state.size
    if not counts:
        fill(call.input.counts, size, quotient(call.input.size, size))
    elif not read_integers(counts, call.input.counts, size) or scale_counts(call.input.counts, size, extent) < 0:
        return False
    if lay_end_to_end(call.input, size) != call.input.size:
        return False
    call.blocks, call.counts_hash = call.input.counts, hash_counts(call.input.counts, size, 0)
    fill(call.output.starts, size, 0)
    return call.in_place or call.output.size == words(call.input.counts)[state.rank]


@compiled
def _reduce_aside(state: Any, job: Any) -> bool:
    """In place, a rank's block replaces the start of its buffer. MPI libraries leave the rest as it was."""
    call, own = job.call, words(job.call.input.counts)[state.rank]
    job.held = new_bytes(0, own)
    if job.held:
        call.output.address, call.output.size, call.in_place, job.makes = bytes_data(job.held), own, 0, MOVED_TO_FRONT
    return job.held != 0


@compiled
def _reduction(state: Any, job: Any, shape: int) -> int:
    call, values, source, target = job.call, words(job.values), job.call.input, job.call.output
    receives = call.kind != REDUCE or state.rank == call.root
    call.in_place = receives and is_in_place(values[SENDBUF])
    blocks = state.size if call.kind == REDUCE_SCATTER and shape == EVEN else 1
    received = sent = 0
    if receives:
        received = read_even(job.target, target, values[RECVBUF], blocks if call.in_place else 1, True, True)
    if not call.in_place and (received or not receives):
        sent = read_even(job.source, source, values[SENDBUF], blocks, False, True)
    if not (received if call.in_place else sent):
        return WRONG
    datatype = datatype_at(received or sent, 0)
    if not datatype.operations >> call.operation & 1:
        return UNSUPPORTED
    if call.in_place:
        source.address, source.size = target.address, target.size
    elif datatype_at(sent, 0).element != datatype.element:
        return WRONG
    if call.kind == REDUCE_SCATTER:
        call.in_place |= source.address == target.address and _overlap(source, target)
        if not _divide(state, job, datatype.extent):
            return WRONG
    elif receives and source.size != target.size:
        return WRONG
    if receives and job.target.rows:
        return _refused(state, job, BEYOND_BUFFER, RECVBUF, job.target.rows)
    if sent and job.source.rows:
        return _refused(state, job, BEYOND_BUFFER, SENDBUF, job.source.rows)
    if call.kind == REDUCE_SCATTER and call.in_place and not _reduce_aside(state, job):
        return RAISED
    call.in_place |= receives and source.address == target.address
    if receives and not call.in_place and _overlap(source, target):
        return _refused(state, job, OVERLAP, SENDBUF, 0)
    call.element, call.size, call.count = datatype.element, source.size, quotient(source.size, datatype.extent)
    if call.kind == EXCLUSIVE_SCAN and state.rank == 0:
        target.size = 0  # MPI leaves it as it is
    return ACCELERATED


@compiled
def read_call(state: Any, job: Any, shape: int) -> int:
    kind = job.call.kind
    if kind <= REDUCE_SCATTER:
        return _reduction(state, job, shape)
    if kind == BROADCAST:
        return _broadcast(state, job)
    if kind == ALL_TO_ALL:
        return _all_to_all(state, job, shape)
    if kind == SCATTER:
        return _scatter(state, job, shape)
    return ACCELERATED if kind == BARRIER else _gather(state, job, shape)

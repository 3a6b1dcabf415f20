"""Reads the buffers of one of mpi4py's collectives into a job, for the checker.

Ranks may describe the same data with different datatypes, so the collectives that only move it move bytes.
"""

from ringcoll.kernels.core import fill, lay_end_to_end
from ringcoll.kernels.dialect.functions import inlined, with_gil
from ringcoll.kernels.dialect.machine import quotient
from ringcoll.kernels.dialect.types import Borrowed
from ringcoll.kernels.dropin.forms import check_count, is_in_place, read_each, read_even, read_typed, read_vector
from ringcoll.kernels.layouts.call import Lengths
from ringcoll.kernels.layouts.collectives import Collective, Holds
from ringcoll.kernels.layouts.dropin import Blocks, Datatype, Route
from ringcoll.kernels.layouts.python import Arguments, Buffer, Job
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.python.arenas import allocate_or_raise
from ringcoll.kernels.python.checker import has_input, has_output, is_always_ragged
from ringcoll.kernels.python.objects import PYTHON


@with_gil
def _divide_evenly(buffer: Buffer) -> None:
    side = buffer.side
    fill(side.counts, quotient(side.size, len(side.counts)))
    lay_end_to_end(side)


@with_gil
def _read_moved(job: Job, buffer: Buffer, form: Borrowed, holds: Holds, blocks: Blocks, is_written: bool) -> None:
    if holds != Holds.ALL_BLOCKS or blocks == Blocks.EVEN:
        read_even(job, buffer, form, len(buffer.side.counts) if holds == Holds.ALL_BLOCKS else 1, is_written)
        if holds == Holds.ALL_BLOCKS:
            _divide_evenly(buffer)
    elif blocks == Blocks.VECTOR:
        read_vector(job, buffer, form, is_written)
    else:
        read_typed(job, buffer, form, is_written)


@with_gil
def _read_movement(job: Job, sendbuf: Borrowed, recvbuf: Borrowed, blocks: Blocks, is_root: bool) -> None:
    """IN_PLACE may stand for the buffer that has this rank's own block, or for the input of an all-to-all."""
    traits, source, target = job.traits, job.source, job.target
    reads, writes = has_input(traits, is_root), has_output(traits, is_root)
    if traits.has_one_buffer:
        target.name, job.query.runs_ahead = "buf", True
        read_even(job, target, recvbuf, 1, is_written=not is_root)
        return
    if is_always_ragged(traits) or (traits.input == traits.output and blocks != Blocks.EVEN):
        job.query.lengths = Lengths.RAGGED
    if writes and not (reads and traits.output == Holds.OWN_BLOCK and is_in_place(recvbuf)):
        target.name = "recvbuf"
        _read_moved(job, target, recvbuf, traits.output, blocks, is_written=True)
    if reads and not (writes and traits.output == Holds.ALL_BLOCKS and is_in_place(sendbuf)):
        source.name = "sendbuf"
        _read_moved(job, source, sendbuf, traits.input, blocks, is_written=False)


@with_gil
def _divide_reduction(job: Job, datatype: Datatype, counts: Borrowed | None) -> None:
    side = job.source.side
    if not counts:
        _divide_evenly(job.source)
        return
    read_each(counts, side.counts)
    for peer in range(len(side.counts)):
        side.counts[peer] = check_count(side.counts[peer], datatype) * datatype.extent
    if lay_end_to_end(side) != side.size:
        raise ValueError("the counts do not add up to the input")


@with_gil
def _scatter_reduction(state: State, job: Job, datatype: Datatype, counts: Borrowed | None) -> None:
    """In place, a rank's block replaces the start of its buffer. MPI libraries leave the rest as it was."""
    source, target = job.source, job.target
    is_aside = not source.name or (source.side.address == target.side.address and source.side.size > 0)
    if not source.name:
        source.name, source.side.address, source.side.size = "recvbuf", target.side.address, target.side.size
    _divide_reduction(job, datatype, counts)
    own_bytes = source.side.counts[state.rank]
    if is_aside:
        job.task.copy_to, job.scratch = target.side.address, allocate_or_raise(own_bytes, zeroed=False)
        target.side.address, target.side.size, target.high = job.scratch, own_bytes, target.low
    elif target.side.size != own_bytes:
        raise ValueError("the output is not this rank's block")


@inlined
@with_gil
def _read_reduction(state: State, job: Job, arguments: Arguments, blocks: Blocks, writes: bool) -> Route:
    """mpi4py itself refuses buffers whose counts or datatypes differ."""
    source, target, sendbuf, recvbuf = job.source, job.target, arguments.x or PYTHON.none, arguments.out or PYTHON.none
    in_place, scatters = writes and is_in_place(sendbuf), job.traits.input == Holds.ALL_BLOCKS
    parts = state.size if scatters and blocks == Blocks.EVEN else 1
    received = read_even(job, target, recvbuf, parts if in_place else 1, is_written=True) if writes else None
    datatype = received if received and in_place else read_even(job, source, sendbuf, parts, is_written=False)
    element = (received or datatype).element
    if not (element and (received or datatype).operations >> job.query.operation & 1):
        return Route.UNSUPPORTED
    if writes:
        target.name = "recvbuf"
    if not in_place:
        source.name = "sendbuf"
    if datatype.element is not element or (
        writes and not (in_place or scatters) and source.side.size != target.side.size
    ):
        return Route.WRONG
    if scatters:
        _scatter_reduction(state, job, datatype, arguments.counts)
    job.query.element = element
    return Route.RINGCOLL


@inlined
@with_gil
def read_buffers(state: State, job: Job, arguments: Arguments, blocks: Blocks) -> Route:
    """Only the errors of a wrong argument send the call to MPI, for mpi4py to raise its own."""
    traits, is_root, route = job.traits, state.rank == job.task.root, Route.RINGCOLL
    try:
        if traits.reduces:
            route = _read_reduction(state, job, arguments, blocks, has_output(traits, is_root))
        elif traits.input != Holds.NOTHING:
            _read_movement(job, arguments.x or PYTHON.none, arguments.out or PYTHON.none, blocks, is_root)
    except (TypeError, ValueError, BufferError, OverflowError, LookupError):
        return Route.WRONG
    job.unit = "elements" if max(job.source.unit_bytes, job.target.unit_bytes) > 1 else "bytes"
    return route


@inlined
@with_gil
def spare_first_rank(state: State, job: Job) -> None:
    """MPI leaves the first rank's output of an exclusive scan as it is."""
    if job.traits.kind == Collective.EXCLUSIVE_SCAN and state.rank == 0:
        job.target.side.size = 0

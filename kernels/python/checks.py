"""Checks the arguments of `Communicator`'s collectives, and describes the call. No data changes here.

Each function returns False with an exception set if it refuses.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import address_of, compiled, inlined, memcpy, quotient, remainder, words
from ringcoll.kernels.executor.records import element_at
from ringcoll.kernels.layouts.call import (
    ALL_GATHER,
    ALL_TO_ALL,
    BROADCAST,
    GATHER,
    RAGGED,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
)
from ringcoll.kernels.layouts.python import (
    ANY_ROWS,
    BAD_COUNTS,
    BAD_OPERATION,
    BAD_ROOT,
    INDIVISIBLE,
    NEW_ARRAY,
    NO_AXIS,
    NO_SCALAR,
    NUMPY_SCALAR,
    OP,
    OTHER_ROWS,
    OTHER_SHAPE,
    OTHER_TOTAL,
    OTHER_TYPE,
    OUT,
    OVERLAP,
    PYTHON_SCALAR,
    READ_ONLY,
    RECV_COUNTS,
    ROOT,
    SAME_SHAPE,
    SEND_COUNTS,
    WRITEABLE,
    X,
)
from ringcoll.kernels.layouts.shared import CONSTRAINED, OPEN
from ringcoll.kernels.python.jobs import hash_counts, new_array, refuse, stand_in_for_empty_rows
from ringcoll.kernels.python.objects import (
    as_word,
    call_objects,
    call_word,
    clear_error,
    dict_item,
    drop,
    error_occurred,
    find,
    in_set,
    interpreter,
    is_given,
    is_instance,
    is_same_text,
    kept,
    meaning_at,
    taken_word,
    type_of,
)
from ringcoll.kernels.python.views import (
    describe,
    fill,
    is_part,
    lay_end_to_end,
    may_overlap,
    only_peer,
    read_integers,
    scale_counts,
)

_NEVER = -1


@compiled
def _read_root(state: Any, job: Any, value: int) -> bool:
    job.call.root = as_word(value) if value else 0
    if not 0 <= job.call.root < state.size:
        clear_error()
        return refuse(state, job, BAD_ROOT, ROOT, 0)
    return True


@inlined
def _read_input(job: Any, value: int) -> bool:
    """A scalar becomes an array of no axes, which the job holds."""
    python = interpreter()
    if type_of(value) != python.array_type:
        is_python = in_set(python.scalar_types, type_of(value))
        if is_python or is_instance(value, python.generic_type):
            job.scalar = PYTHON_SCALAR if is_python else NUMPY_SCALAR
            value = job.held = call_objects(python.make_array, value, 0)
            if value and is_instance(words(job.values)[X], python.void_type):  # whose array is a view of its memory
                job.held = call_objects(python.make_array, value, 0)
                drop(value)
                value = job.held
    if not (value and describe(job.source, job.call.input, value, X)):
        return False
    job.call.element, job.unit_bytes = element_at(job.source.element, 0).identity, job.source.row_bytes
    return True


@compiled
def _read_operation(state: Any, job: Any, value: int) -> bool:
    python, call = interpreter(), job.call
    if value:
        known = find(python.operations, value)
        if known:
            call.operation = meaning_at(known, 0).value
        else:
            known = dict_item(python.operations_by_value, value)
            call.operation = as_word(known) if known else taken_word(call_objects(python.learn_operation, value, 0))
            if error_occurred():
                return False
    return element_at(call.element, 0).operations >> call.operation & 1 != 0 or refuse(state, job, BAD_OPERATION, OP, 0)


@compiled
def _read_output(state: Any, job: Any, value: int, rows: int) -> bool:
    """`out` has the input's type, and this many of its rows."""
    source, target = job.source, job.target
    if not describe(target, job.call.output, value, OUT):
        return False
    if element_at(target.element, 0).identity != job.call.element:
        return refuse(state, job, OTHER_TYPE, OUT, 0)
    fits = target.axes == (source.axes if rows == SAME_SHAPE else max(source.axes, 1))
    fits &= rows == ANY_ROWS or target.rows == (source.rows if rows == SAME_SHAPE else rows)
    for axis in range(1, source.axes if fits else 0):
        fits &= words(target.shape)[axis] == words(source.shape)[axis]
    if not fits:
        return refuse(state, job, OTHER_SHAPE, OUT, rows)
    job.result = kept(value)
    return target.flags & WRITEABLE != 0 or refuse(state, job, READ_ONLY, OUT, 0)


@compiled
def _output(state: Any, job: Any, rows: int) -> bool:
    out = words(job.values)[OUT]
    return _read_output(state, job, out, rows) if is_given(out) else new_array(job, rows)


@compiled
def _check_overlap(state: Any, job: Any, part: Any, whole: Any, first_row: int) -> bool:
    """The one overlap that is allowed is that `part` is these rows of `whole`. The call is then in place."""
    if not may_overlap(part, whole):
        return True
    if first_row != _NEVER and is_part(part, whole, first_row):
        job.call.in_place = 1
        return True
    answer = call_word(interpreter().overlaps, address_of(job), 0)
    drop(answer)
    return answer == interpreter().false or (answer != 0 and refuse(state, job, OVERLAP, OUT, first_row))


@compiled
def _share_memory(state: Any, part: Any, whole: Any) -> None:
    """In place, the side that has only this rank's block finds it as the other side does."""
    part.address, part.strides = whole.address, whole.strides
    fill(part.starts, state.size, words(whole.starts)[state.rank])


@compiled
def _read_counts(state: Any, job: Any, side: Any, place: int, unit: int) -> int:
    """Returns their sum in rows, or -1."""
    if read_integers(words(job.values)[place], side.counts, state.size):
        rows = 0
        for peer in range(state.size):
            rows += words(side.counts)[peer]
        if scale_counts(side.counts, state.size, unit) >= 0:
            lay_end_to_end(side, state.size)
            return rows
    refuse(state, job, BAD_COUNTS, place, 0)
    return -1


@compiled
def _divide_input(state: Any, job: Any, unit: int) -> bool:
    """Into a block for each rank: by the counts, or as `np.array_split` does."""
    source, side = job.source, job.call.input
    if source.axes == 0:
        return refuse(state, job, NO_AXIS, X, 0)
    if is_given(words(job.values)[SEND_COUNTS]):
        rows = _read_counts(state, job, side, SEND_COUNTS, unit)
        return rows >= 0 and (rows == source.rows or refuse(state, job, OTHER_TOTAL, SEND_COUNTS, rows))
    each, extra = quotient(source.rows, state.size), remainder(source.rows, state.size)
    for peer in range(state.size):
        words(side.counts)[peer] = (each + (peer < extra)) * unit
    lay_end_to_end(side, state.size)
    return True


@compiled
def _known(state: Any, job: Any, blocks: int, size: int, count_bytes: int) -> None:
    """Every rank knows these blocks. Rows with no bytes were counted as one byte each, and now are not."""
    call = job.call
    if job.source.row_bytes == 0:
        for array in (call.input.counts, call.input.starts, call.output.counts, call.output.starts):
            fill(array, state.size, 0)
    call.blocks, call.size, call.counts_hash = blocks, size, hash_counts(blocks, state.size, 0)
    call.count = quotient(count_bytes, max(element_at(call.element, 0).item_bytes, 1))


@compiled
def _ragged(job: Any, view: Any) -> None:
    call = job.call
    call.lengths, job.unit_bytes = RAGGED, max(view.row_bytes, 1)
    call.counts_hash = view.row_bytes


@compiled
def _take_any_lengths(state: Any, job: Any) -> bool:
    out = words(job.values)[OUT]
    job.call.claims = OPEN | CONSTRAINED if is_given(out) else OPEN
    if not is_given(out):
        job.makes = NEW_ARRAY
        return True
    return _read_output(state, job, out, ANY_ROWS) and _check_overlap(state, job, job.source, job.target, _NEVER)


@inlined
def _whole(state: Any, job: Any) -> bool:
    """The collectives that do not divide their buffer."""
    call, source, values = job.call, job.source, words(job.values)
    call.size = source.size
    call.count = quotient(source.size, max(element_at(call.element, 0).item_bytes, 1))
    if call.kind == REDUCE and state.rank != call.root:
        job.scalar = NO_SCALAR
        return True
    if is_given(values[OUT]):
        job.scalar = NO_SCALAR
        return _read_output(state, job, values[OUT], SAME_SHAPE) and _check_overlap(state, job, source, job.target, 0)
    call.in_place, job.result = 1, kept(job.held or values[X])
    call.output.address, call.output.strides, call.output.size = source.address, call.input.strides, source.size
    is_written = call.kind != BROADCAST or state.rank != call.root
    return source.flags & WRITEABLE != 0 or not is_written or refuse(state, job, READ_ONLY, X, 0)


@compiled
def _scattering(state: Any, job: Any) -> bool:
    """`reduce_scatter`, and `scatter` on its root."""
    call, unit = job.call, max(job.source.row_bytes, 1)
    if not _divide_input(state, job, unit):
        return False
    own, first_row = words(call.input.counts)[state.rank], quotient(words(call.input.starts)[state.rank], unit)
    if not (_output(state, job, quotient(own, unit)) and _check_overlap(state, job, job.target, job.source, first_row)):
        return False
    only_peer(call.output, state.size, state.rank, own)
    if call.in_place:
        _share_memory(state, call.output, call.input)
    if call.kind == SCATTER:
        _ragged(job, job.source)
    else:
        _known(state, job, call.input.counts, job.source.size, job.source.size)
    return True


@compiled
def _scatter_receiver(state: Any, job: Any) -> bool:
    call, target, out = job.call, job.target, words(job.values)[OUT]
    if not describe(target, call.output, out, OUT):
        return False
    call.element, job.result = element_at(target.element, 0).identity, kept(out)
    _ragged(job, target)
    only_peer(call.input, state.size, -1, 0)
    only_peer(call.output, state.size, call.root, target.rows * job.unit_bytes)
    return target.flags & WRITEABLE != 0 or refuse(state, job, READ_ONLY, OUT, 0)


@compiled
def _gathering(state: Any, job: Any) -> bool:
    call, source, counts, size = job.call, job.source, words(job.values)[SEND_COUNTS], state.size
    unit = max(source.row_bytes, 1)
    is_open = counts != 0 and type_of(counts) == interpreter().text_type and is_same_text(counts, interpreter().auto)
    only_peer(call.input, size, call.root if call.kind == GATHER else -1, source.rows * unit)
    if call.kind == GATHER or is_open:
        _ragged(job, source)
    if call.kind == GATHER and state.rank != call.root:
        only_peer(call.output, size, -1, 0)
        return True
    if is_open:
        return _take_any_lengths(state, job)
    rows = source.rows * size
    if is_given(counts):
        rows = _read_counts(state, job, call.output, SEND_COUNTS, unit)
        if rows < 0:
            return False
        if words(call.output.counts)[state.rank] != source.rows * unit:
            return refuse(state, job, OTHER_ROWS, SEND_COUNTS, quotient(words(call.output.counts)[state.rank], unit))
    else:
        fill(call.output.counts, size, source.rows * unit)
        lay_end_to_end(call.output, size)
    first_row = quotient(words(call.output.starts)[state.rank], unit)
    if not (_output(state, job, rows) and _check_overlap(state, job, source, job.target, first_row)):
        return False
    if call.in_place:
        _share_memory(state, call.input, call.output)
    if call.kind == ALL_GATHER:
        is_even = True
        for peer in range(size):
            is_even &= words(call.output.counts)[peer] == source.rows * unit
        _known(state, job, call.output.counts, job.target.size, source.size if is_even else job.target.size)
    return True


@compiled
def _all_to_all(state: Any, job: Any) -> bool:
    call, source, values = job.call, job.source, words(job.values)
    if not _divide_input(state, job, max(source.row_bytes, 1)):
        return False
    if not (is_given(values[SEND_COUNTS]) or is_given(values[RECV_COUNTS])):
        if remainder(source.rows, state.size):
            return refuse(state, job, INDIVISIBLE, X, 0)
        memcpy(call.output.counts, call.input.counts, 16 * state.size)  # the starts too
        _known(state, job, call.input.counts, source.size, source.size)
        return _output(state, job, source.rows) and _check_overlap(state, job, source, job.target, 0)
    _ragged(job, source)
    if not is_given(values[RECV_COUNTS]):
        return _take_any_lengths(state, job)
    call.claims, rows = CONSTRAINED, _read_counts(state, job, call.output, RECV_COUNTS, job.unit_bytes)
    return rows >= 0 and _output(state, job, rows) and _check_overlap(state, job, source, job.target, _NEVER)


@inlined
def check_call(state: Any, job: Any) -> bool:
    call, values = job.call, words(job.values)
    kind = call.kind
    if not _read_root(state, job, values[ROOT]):
        return False
    if not values[X]:  # a barrier
        return True
    if kind == SCATTER and state.rank != call.root:
        is_right = _scatter_receiver(state, job)
    elif not _read_input(job, values[X]) or (kind <= REDUCE_SCATTER and not _read_operation(state, job, values[OP])):
        return False
    elif kind == REDUCE_SCATTER or kind == SCATTER:
        job.scalar, is_right = NO_SCALAR, _scattering(state, job)
    elif kind == ALL_GATHER or kind == GATHER:
        job.scalar, is_right = NO_SCALAR, _gathering(state, job)
    else:
        is_right = _all_to_all(state, job) if kind == ALL_TO_ALL else _whole(state, job)
    if is_right and call.lengths == RAGGED and call.counts_hash == 0:
        if job.source.owner or job.source.export.exporter:
            stand_in_for_empty_rows(job.source, call.input)
        if job.result:
            stand_in_for_empty_rows(job.target, call.output)
    return is_right

"""Reduces operands: with a vector kernel, or for `minloc` and `maxloc` one record at a time."""

from ringcoll.kernels.dialect.builtins import rows_on_stack
from ringcoll.kernels.dialect.functions import compiled, inlined
from ringcoll.kernels.dialect.libc import memcpy, memmove
from ringcoll.kernels.dialect.machine import copy_swapped
from ringcoll.kernels.dialect.types import Address, Span
from ringcoll.kernels.layouts.memory import Argument, Field, Located, Number, Reduction

_SIGN = -(1 << 63)


@compiled
def _sort_key(field: Field, record: Address, reverse: bool) -> int:
    """An integer that is in the same order as the field, or with `reverse`, the opposite one. A NaN is the least."""
    word, source, unused = rows_on_stack(int, 1), record + field.offset, 64 - 8 * field.size
    if field.is_swapped:
        copy_swapped(word.address, source, field.size)
    elif field.size == 8:  # a constant size needs no call
        memcpy(word.address, source, 8)
    elif field.size == 4:
        memcpy(word.address, source, 4)
    else:
        memcpy(word.address, source, field.size)
    bits = word[0] << unused
    if field.kind == Number.FLOAT:
        magnitude = bits & ~_SIGN
        if magnitude > field.infinity << unused:
            return _SIGN
        bits = -magnitude if bits < 0 else magnitude
    elif field.kind == Number.UNSIGNED:
        bits ^= _SIGN
    return ~bits if reverse else bits


@compiled
def _reduce_located(located: Located, sources: Span[Argument], targets: Span[Argument], count: int) -> None:
    """One record wins whole. A tie goes to the lower index, and a tie of both to the earlier source."""
    for item in range(count):
        offset = item * located.record_bytes
        best = sources[0].address + offset
        least = _sort_key(located.value, best, located.wants_largest)
        for source in sources[1:]:
            record = source.address + offset
            value = _sort_key(located.value, record, located.wants_largest)
            if value < least or (
                value == least and _sort_key(located.index, record, False) < _sort_key(located.index, best, False)
            ):
                best, least = record, value
        for target in targets:
            memmove(target.address + offset, best, located.record_bytes)


@inlined
@compiled
def reduce(reduction: Reduction, arguments: Span[Argument], sources: int, count: int, finishes: bool) -> None:
    """Reduce the first arguments, from left to right, into each of the others. A final result is rounded."""
    kernel, located = reduction.kernel, reduction.located
    if kernel:
        kernel(arguments[0], sources, len(arguments) - sources, count, reduction.divisor if finishes else 0)
    else:
        assert located
        _reduce_located(located, arguments[:sources], arguments[sources:], count)

"""The fold of `minloc` and `maxloc`: of records that have a value and an index, one wins whole."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, copy_fixed, memmove, octets, stack_words, words
from ringcoll.kernels.executor.records import argument_at, located_at

_SIGN = -(1 << 63)
_FLOAT, _UNSIGNED = ord("f"), ord("u")


@compiled
def _rank_of(field: Any, record: int, reverse: int) -> int:
    """An integer that is in the same order as the field, or with `reverse`, the opposite one. A NaN is the least."""
    word, source, unused = stack_words(1), record + field.offset, 64 - 8 * field.size
    if field.size == 8 and not field.swapped:
        copy_fixed(word, source, 8)
    elif field.size == 4 and not field.swapped:
        copy_fixed(word, source, 4)
    else:
        for byte in range(field.size):
            octets(word)[byte] = octets(source)[field.size - 1 - byte if field.swapped else byte]
    bits = words(word)[0] << unused
    if field.kind == _FLOAT:
        magnitude = bits & ~_SIGN
        if magnitude > field.infinity << unused:
            return _SIGN
        bits = -magnitude if bits < 0 else magnitude
    elif field.kind == _UNSIGNED:
        bits ^= _SIGN
    return ~bits if reverse else bits


@compiled
def fold_located(plan: Any, arguments: int, sources: int, targets: int, count: int) -> None:
    """A tie goes to the lower index, and a tie of both to the earlier source."""
    located = located_at(plan.located, 0)
    for item in range(count):
        offset = item * plan.item_bytes
        best = argument_at(arguments, 0).address + offset
        least = _rank_of(located.value, best, located.wants_largest)
        for source in range(1, sources):
            record = argument_at(arguments, source).address + offset
            value = _rank_of(located.value, record, located.wants_largest)
            if value < least or (
                value == least and _rank_of(located.index, record, 0) < _rank_of(located.index, best, 0)
            ):
                best, least = record, value
        for target in range(sources, sources + targets):
            memmove(argument_at(arguments, target).address + offset, best, plan.item_bytes)

"""Hashes a call's arguments, so that calls with one key pass the same checks and need the same plan.

A method has up to two buffers, each an array or a form that begins with one. Those arrays count by type,
shape and overlap. Other arrays, integers, strings, lists and tuples count by content, and constants by
identity. A call with any other argument has no key, which zero stands for.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import C_INT, compiled, memcpy, mix, two_words, words
from ringcoll.kernels.python.objects import (
    C_CONTIGUOUS,
    WRITEABLE,
    array_at,
    as_word,
    data_of,
    dtype_at,
    hash_of,
    items_of,
    object_at,
)

_MOST_CONTENT_BYTES = 64 << 10  # more than any counts take, and little to read in vain


@compiled
def _add(key: int, word: int) -> int:
    return mix(key, word) if key else 0


@compiled
def _add_layout(key: int, address: int) -> tuple[int, int]:
    """Also returns the array's bytes."""
    array = array_at(address, 0)
    if not array.flags & C_CONTIGUOUS:
        return 0, 0
    size, axes = dtype_at(array.dtype, 0).item_bytes, array.dimensions & C_INT
    key = _add(_add(key, array.dtype), (array.flags & WRITEABLE) | axes)
    for axis in range(axes):
        size *= words(array.shape)[axis]
        key = _add(key, words(array.shape)[axis])
    return key, size


@compiled
def _add_content(key: int, array: int) -> int:
    key, size = _add_layout(key, array)
    if size > _MOST_CONTENT_BYTES:
        return 0
    word = two_words()
    for start in range(0, size, 8):
        words(word)[0] = 0
        memcpy(word, data_of(array) + start, min(8, size - start))
        key = _add(key, words(word)[0])
    return key


@compiled
def _is_among(kind: int, kinds: int) -> bool:
    while words(kinds)[0] not in (kind, 0):
        kinds += 8
    return words(kinds)[0] == kind


@compiled
def _add_leaf(state: Any, key: int, value: int) -> int:
    kind = object_at(value, 0).type
    if _is_among(kind, state.integer_types):
        number = as_word(value, two_words())
        return 0 if number == -1 else _add(_add(key, kind), number)  # -1 may stand for any that is too large
    if kind == state.text_type:
        return _add(_add(key, kind), hash_of(value))
    if kind == state.array_type:
        return _add_content(_add(key, kind), value)
    return _add(key, value) if _is_among(kind, state.constant_types) else 0


def _nesting(add_item: Any) -> Any:
    """The same for one more level of lists and tuples. Saved code cannot call itself."""

    @compiled
    def add(state: Any, key: int, value: int) -> int:
        items, header = items_of(state, value), object_at(value, 0)
        if not items:
            return _add_leaf(state, key, value)
        key = _add(_add(key, header.type), header.length)
        for index in range(header.length):
            key = add_item(state, key, words(items)[index])
        return key

    return add


_add_value = _nesting(_nesting(_add_leaf))  # as deep as mpi4py's `(counts, displacements)`


@compiled
def _add_buffer(state: Any, key: int, form: int) -> tuple[int, int, int]:
    """Also returns the array and its bytes, or zeros."""
    array, items, header = form, items_of(state, form), object_at(form, 0)
    if items and header.length:
        array = words(items)[0]
        key = _add(_add(key, header.type), header.length)
        for index in range(1, header.length):
            key = _add_value(state, key, words(items)[index])
    if object_at(array, 0).type != state.array_type:
        return _add_value(state, key, array), 0, 0
    key, size = _add_layout(key, array)
    return key, array, size


@compiled
def key_of(state: Any, method: Any, vector: int, count: int, names: int) -> tuple[int, int, int]:
    """The key of a vectorcall's arguments, and the arrays of its two buffers, or zeros."""
    key, first, second, first_bytes, second_bytes = method.function, 0, 0, 0, 0
    for index in range(count + (object_at(names, 0).length if names else 0)):
        name = 0 if index < count else words(items_of(state, names))[index - count]
        key, value = _add(key, name + 1), words(vector)[index]
        by_place = index < min(count, method.positional_buffers)
        if (by_place and index == 0) or (name and name == method.first_name):
            key, first, first_bytes = _add_buffer(state, key, value)
        elif by_place or (name and name == method.second_name):
            key, second, second_bytes = _add_buffer(state, key, value)
        else:
            key = _add_value(state, key, value)
    if first and second and -second_bytes <= data_of(second) - data_of(first) <= first_bytes:
        key = _add(key, data_of(second) - data_of(first))
    return key, first, second

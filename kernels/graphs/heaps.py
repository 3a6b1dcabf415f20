"""A binary heap, in memory that its caller made large enough. Equal keys leave in the order of their values."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, rows
from ringcoll.kernels.graphs.tables import Entry

entry_at = rows(Entry)


@compiled
def _precedes(entry: Any, key: float, value: int) -> bool:
    return entry.key < key or (entry.key == key and entry.value < value)


@compiled
def _put(heap: Any, place: int, key: float, value: int) -> None:
    entry = entry_at(heap.entries, place)
    entry.key, entry.value = key, value


@compiled
def push(heap: Any, key: float, value: int) -> None:
    place = heap.count
    heap.count += 1
    while place:
        parent = entry_at(heap.entries, (place - 1) >> 1)
        if _precedes(parent, key, value):
            break
        _put(heap, place, parent.key, parent.value)
        place = (place - 1) >> 1
    _put(heap, place, key, value)


@compiled
def pop(heap: Any) -> int:
    first = entry_at(heap.entries, 0).value
    heap.count -= 1
    last, place = entry_at(heap.entries, heap.count), 0
    while 2 * place + 1 < heap.count:
        below = 2 * place + 1
        child, sibling = entry_at(heap.entries, below), entry_at(heap.entries, below + 1)
        if below + 1 < heap.count and _precedes(sibling, child.key, child.value):
            below, child = below + 1, sibling
        if not _precedes(child, last.key, last.value):
            break
        _put(heap, place, child.key, child.value)
        place = below
    _put(heap, place, last.key, last.value)
    return first

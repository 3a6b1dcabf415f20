"""A binary heap, in memory that its caller made large enough. Equal keys leave in the order of their values."""

from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.graphs.tables import Entry, Heap


@compiled
def _precedes(entry: Entry, key: float, value: int) -> bool:
    return entry.key < key or (entry.key == key and entry.value < value)


@compiled
def _put(heap: Heap, place: int, key: float, value: int) -> None:
    entry = heap.entries[place]
    entry.key, entry.value = key, value


@compiled
def push(heap: Heap, key: float, value: int) -> None:
    place = heap.count
    heap.count += 1
    while place:
        parent = heap.entries[(place - 1) >> 1]
        if _precedes(parent, key, value):
            break
        _put(heap, place, parent.key, parent.value)
        place = (place - 1) >> 1
    _put(heap, place, key, value)


@compiled
def pop(heap: Heap) -> int:
    first = heap.entries[0].value
    heap.count -= 1
    last, place = heap.entries[heap.count], 0
    while 2 * place + 1 < heap.count:
        below = 2 * place + 1
        child, sibling = heap.entries[below], heap.entries[below + 1]
        if below + 1 < heap.count and _precedes(sibling, child.key, child.value):
            below, child = below + 1, sibling
        if not _precedes(child, last.key, last.value):
            break
        _put(heap, place, child.key, child.value)
        place = below
    _put(heap, place, last.key, last.value)
    return first

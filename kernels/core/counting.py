"""The count table, in which ranks tell each other all their counts.

They fill it before a schedule that relays blocks of ragged lengths, and after a direct exchange with suspect counts.
"""

from ringcoll.kernels.core.sides import fill, hash_counts, lay_end_to_end
from ringcoll.kernels.dialect.builtins import assign, rows, view
from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.libc import allocate
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.dialect.types import Span
from ringcoll.kernels.layouts.call import ANY_LENGTH, CountTable, Lengths, Room, Task
from ringcoll.kernels.layouts.collectives import Collective
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.state import State

_TABLE_BYTES = size_of(CountTable)


@compiled
def _row_words(size: int) -> int:
    return 2 * size + 1


@compiled
def table_bytes(size: int) -> int:
    """Of the rows of so many ranks."""
    return 8 * size * _row_words(size)


@compiled
def row_of(table: CountTable, rank: int) -> Span[int]:
    words = _row_words(len(table.column))
    return table.rows[rank * words : (rank + 1) * words]


@compiled
def new_table(state: State, task: Task, plan: Plan) -> CountTable | None:
    """With this rank's row, and the call that gathers the others. None if there is no memory."""
    size, call, row_bytes = state.size, task.call, 8 * _row_words(state.size)
    memory = allocate(_TABLE_BYTES + table_bytes(size) + 3 * 8 * size, zeroed=True)
    if not memory:
        return None
    table, words = view(CountTable, memory), rows(int, memory + _TABLE_BYTES, size * (_row_words(size) + 3))
    table.column, table.rows = words[:size], words[3 * size :]
    own = row_of(table, state.rank)
    for peer in range(size):
        own[peer] = call.input.counts[peer]
        own[size + peer] = call.output.counts[peer] if call.room == Room.EXACT else ANY_LENGTH
    own[2 * size] = call.output.size if call.room == Room.TOTAL else ANY_LENGTH
    gather, side = table.call, table.call.input
    side.address, side.size = table.rows.address, table_bytes(size)
    side.counts, side.starts = words[size : 2 * size], words[2 * size : 3 * size]
    fill(side.counts, row_bytes)
    lay_end_to_end(side)
    assign(gather.output, side)
    gather.plan, gather.in_place, gather.blocks = plan, True, side.counts
    gather.size, gather.count, gather.lengths_hash = side.size, row_bytes, call.lengths_hash
    return table


@compiled
def counts_meet(table: CountTable) -> bool:
    """Whether every rank is sent what it expects."""
    size = len(table.column)
    for target in range(size):
        row, total = row_of(table, target), 0
        for source in range(size):
            sent = row_of(table, source)[target]
            total += sent
            if row[size + source] not in (ANY_LENGTH, sent):
                return False
        if row[2 * size] not in (ANY_LENGTH, total):
            return False
    return True


@compiled
def learn_lengths(state: State, task: Task, table: CountTable) -> None:
    """Give a call every length, so that any schedule can run it."""
    call, size, transposes = task.call, state.size, task.kind == Collective.ALL_TO_ALL
    for source in range(size):
        call.output.counts[source] = row_of(table, source)[state.rank]
        table.column[source] = row_of(table, source)[task.root]
    is_gathered = task.kind in (Collective.GATHER, Collective.ALL_GATHER)
    call.blocks = table.column if is_gathered else table.rows if transposes else row_of(table, task.root)
    call.lengths, call.lengths_hash, call.row_words = Lengths.COUNTED, 0, _row_words(size) if transposes else 0
    for source in range(size if transposes else 1):
        counts, total = call.blocks[source * call.row_words : source * call.row_words + size], 0
        for count in counts:
            total += count
        call.size, call.lengths_hash = max(call.size, total), hash_counts(counts, call.lengths_hash)

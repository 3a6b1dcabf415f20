"""What a rank writes in its control block, and reads in those of its host's other ranks."""

from ringcoll.kernels.dialect.builtins import address_of, view
from ringcoll.kernels.dialect.functions import compiled, inlined
from ringcoll.kernels.dialect.libc import memcpy
from ringcoll.kernels.dialect.machine import mix, release_fence
from ringcoll.kernels.layouts.call import Call
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.shared import (
    CONTROL_BYTES,
    ENTRY_BYTES,
    HISTORY,
    HISTORY_OFFSET,
    SIGNATURE_BYTES,
    SIGNATURE_OFFSET,
    Control,
    HistoryEntry,
)
from ringcoll.kernels.layouts.state import State


@compiled
def control_at(state: State, place: int) -> Control:
    """Of the rank that has this place among the host's."""
    assert 0 <= place < state.host_ranks
    return view(Control, state.controls + place * CONTROL_BYTES)


@inlined
@compiled
def sign(state: State, call: Call, plan: Plan) -> None:
    """Number a call, and add it to the chain that stamps its data and to the history that explains a mismatch."""
    state.number += 1
    slices = plan.binding.slices
    state.chain = mix(mix(mix(state.chain ^ plan.digest, call.count), call.lengths_hash), slices)
    entry = view(HistoryEntry, address_of(state.control) + HISTORY_OFFSET + (state.number & HISTORY - 1) * ENTRY_BYTES)
    entry.call = 0
    release_fence()
    memcpy(address_of(entry) + SIGNATURE_OFFSET, plan.signature, SIGNATURE_BYTES)
    entry.chain, entry.count, entry.lengths_hash = state.chain, call.count, call.lengths_hash
    entry.schedule_hash ^= slices
    entry.call = state.number


@compiled
def is_doomed(state: State) -> bool:
    """Whether a rank of this host knows that the running call cannot finish."""
    return 0 < state.alarm.value <= state.number


@compiled
def all_finished(state: State, needed: int) -> bool:
    """Whether every rank of the host has finished this many slices."""
    if state.all_done < needed:
        least = state.finished
        for place in range(state.host_ranks):
            least = min(least, control_at(state, place).finished)
        state.all_done = least
    return state.all_done >= needed


@compiled
def finish_slice(state: State) -> None:
    assert state.finished < state.started
    state.finished += 1
    state.control.finished = state.finished

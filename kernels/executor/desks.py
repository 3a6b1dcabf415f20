"""What a rank writes on its desk, and reads on those of its host's other ranks."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, copy_fixed, inlined, load_acquire, mix, store_release, words
from ringcoll.kernels.executor.records import entry_at
from ringcoll.kernels.layouts.shared import DESK_BYTES, DESK_HISTORY, ENTRY_BYTES, HISTORY, SIGNATURE_WORDS

_SIGNATURE_BYTES = 8 * SIGNATURE_WORDS


@inlined
def sign(state: Any, call: Any, plan: Any) -> None:
    """Number a call, and add it to the chain that stamps its data and to the history that explains a mismatch."""
    state.number += 1
    slices = plan.binding.slices
    state.chain = mix(mix(mix(state.chain ^ plan.digest, call.count), call.counts_hash), slices)
    entry = state.desk + DESK_HISTORY + (state.number & HISTORY - 1) * ENTRY_BYTES
    store_release(entry, 0)
    entry_at(entry, 0).chain = state.chain
    signature = entry + ENTRY_BYTES - _SIGNATURE_BYTES
    copy_fixed(signature, plan.signature, _SIGNATURE_BYTES)
    words(signature)[0] = call.count
    words(signature)[1] = call.counts_hash
    words(signature)[2] ^= slices
    store_release(entry, state.number)


@compiled
def is_doomed(state: Any) -> bool:
    return 0 < load_acquire(state.memory) <= state.number


@compiled
def all_finished(state: Any, needed: int) -> bool:
    """Whether every rank of the host has finished this many slices."""
    if state.all_done < needed:
        least = state.finished
        for index in range(state.desk_count):
            least = min(least, load_acquire(state.desks + index * DESK_BYTES))
        state.all_done = least
    return state.all_done >= needed


@compiled
def finish_slice(state: Any) -> None:
    state.finished += 1
    store_release(state.desk, state.finished)

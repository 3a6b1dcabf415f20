"""Has the kernel copy straight out of another rank's own memory, which saves the copy into staging.

Only the last hop of a block is pulled, so a failure spoils no rank's result but that of the one that sees it.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, external, ints, stack_words, words
from ringcoll.kernels.executor.copies import copy_forwards, is_aliased

# An aliased block lands a little too high, a part at a time, and is moved down while it is in the cache.
_SHIFT_BYTES, _SHIFTED_BYTES = 256, 256 << 10
_read_process, _errno_location = external("process_vm_readv", 6), external("__errno_location", 0)


@compiled
def pull(state: Any, rank: int, target: int, source: int, size: int) -> None:
    """`source` is an address in that rank's process. A failure is left in the state, and keeps the call from ending."""
    spans, state.borrowed = stack_words(4), 1
    while size and not state.pull_error:
        shift = _SHIFT_BYTES if is_aliased(target, source) and size > 2 * _SHIFT_BYTES else 0
        part = min(size - shift, _SHIFTED_BYTES) if shift else size
        words(spans)[0], words(spans)[1], words(spans)[2], words(spans)[3] = target + shift, part, source, part
        done = _read_process(words(state.pids)[rank], spans, 1, spans + 16, 1, 0)
        if done < 0:
            state.pull_error = ints(_errno_location())[0]
        elif shift:
            copy_forwards(state, target, target + shift, done)
        target, source, size = target + done, source + done, size - done

"""Has Linux copy straight out of another rank's own memory, which saves the copy into staging.

Only the last hop of a block is pulled, so a failure spoils no rank's result but that of the one that sees it.
"""

from ringcoll.kernels.dialect.builtins import on_stack
from ringcoll.kernels.dialect.functions import c_function, compiled
from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Address, CInt
from ringcoll.kernels.layouts.memory import Copier
from ringcoll.kernels.memory.copies import copy_forwards, is_aliased

# An aliased block lands a little too high, a part at a time, and is moved down while it is in the cache.
_SHIFT_BYTES, _SHIFTED_BYTES = 256, 256 << 10


class _IoVector(Record):
    start: Address
    size: int


class _Errno(Record):
    value: CInt


# fmt: off
@c_function
def process_vm_readv(pid: CInt, here: _IoVector, count: int, there: _IoVector, their_count: int, flags: int) -> int: ...
@c_function
def __errno_location() -> _Errno: ...
# fmt: on


@compiled
def pull(copier: Copier, rank: int, target: Address, source: Address, size: int) -> None:
    """`source` is in that rank's process. A failure is left in the copier, and keeps the call from ending."""
    here, there = on_stack(_IoVector), on_stack(_IoVector)
    while size and not copier.pull_error:
        shift = _SHIFT_BYTES if is_aliased(target, source) and size > 2 * _SHIFT_BYTES else 0
        here.size = there.size = min(size - shift, _SHIFTED_BYTES) if shift else size
        here.start, there.start = target + shift, source
        done = process_vm_readv(copier.pids[rank], here, 1, there, 1, 0)
        if done < 0:
            copier.pull_error = __errno_location().value
        elif shift:
            copy_forwards(copier, target, target + shift, done)
        target, source, size = target + done, source + done, size - done

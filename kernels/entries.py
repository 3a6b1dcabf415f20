"""The functions that Python calls.

`quick` is a built-in function of CPython. It reads its arguments where they lie, and if an earlier
call with the same arrays' types and shapes and the same other arguments left a plan, it runs that.
So a repeated call costs one Python frame and no argument checks.
"""

from typing import Any

from ringcoll.kernels.executor import begin, drive, spin
from ringcoll.kernels.layout import MEMO_ENTRIES, Record
from ringcoll.kernels.machine import compiled, external, mix, rows, words
from ringcoll.kernels.records import memo_at, plan_at, state_at


class _Array(Record):
    """The start of NumPy's PyArrayObject, which is part of its C ABI."""

    references: int
    type: int
    data: int
    dimensions: int  # a C int, and padding
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int  # a C int, and padding


_array_at = rows(_Array)
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_C_INT = 0xFFFFFFFF
_SEED = 0x1B873593CC9E2D51

_as_address = external("PyLong_AsVoidPtr", 1)
_from_word = external("PyLong_FromLong", 1)
_keep = external("Py_IncRef", 1)
_call_python = external("PyObject_CallNoArgs", 1)
_release_interpreter = external("PyEval_SaveThread", 0)
_acquire_interpreter = external("PyEval_RestoreThread", 1)


@compiled
def _describe(state: Any, key: int, address: int, flags: int) -> int:
    """Mix an array's type and shape into the key. Gives zero unless it is a plain array with these flags."""
    array = _array_at(address, 0)
    if key == 0 or array.type != state.array_type or array.flags & flags != flags:
        return 0
    key = mix(key, array.dtype)
    for axis in range(array.dimensions & _C_INT):
        key = mix(key, words(array.shape)[axis] + 1)
    return key


@compiled
def _key(state: Any, arguments: Any, count: int) -> int:
    """Hash `(x, out, *rest)`. The rest count by identity, so Python keeps them alive beside the memo."""
    source, target = arguments[0], arguments[1]
    key = _SEED
    for index in range(2, count):
        key = mix(key, arguments[index])
    if target == state.none:
        return _describe(state, key, source, _C_CONTIGUOUS | _WRITEABLE)
    return _describe(state, _describe(state, key, source, _C_CONTIGUOUS), target, _C_CONTIGUOUS | _WRITEABLE)


@compiled
def _data(array: int) -> int:
    return _array_at(array, 0).data


@compiled
def _answer(state: Any, value: bool) -> int:
    result = state.true if value else state.false
    _keep(result)
    return result


@compiled
def _drive_unlocked(state: Any) -> bool:
    thread = _release_interpreter()
    done = drive(state)
    _acquire_interpreter(thread)
    return done


@compiled
def _run(state: Any, plan: int, source: int, target: int) -> int:
    """Run a whole call. Returns True for Python, or null with the supervisor's exception set.

    `busy` changes only under the interpreter's lock, which is what keeps a second thread out.
    """
    state.busy = 1
    if begin(state, plan, source, target) and ((plan_at(plan, 0).brief and spin(state)) or _drive_unlocked(state)):
        result = _answer(state, True)
    else:
        result = _call_python(state.supervisor)
        state.ended |= result == 0
    state.busy = 0
    return result


def quick(owner: int, vector: int, count: int) -> int:
    """Run `(x, out, *rest)` by its memo. Returns False, and does nothing, if it has none."""
    state, arguments = state_at(_as_address(owner), 0), words(vector)
    key = 0 if state.gate or state.busy or state.ended else _key(state, arguments, count)
    memo = memo_at(state.memos, key & MEMO_ENTRIES - 1)
    if key != 0 and memo.key == key:
        plan = plan_at(memo.plan, 0)
        source = _data(arguments[0])
        target = source if arguments[1] == state.none else _data(arguments[1])
        apart = target >= source + plan.input_bytes or source >= target + plan.output_bytes
        if apart or target - source == plan.alias_offset:
            return _run(state, memo.plan, source, target)
    return _answer(state, False)


def key_of(owner: int, vector: int, count: int) -> int:
    """The key that `quick` looks up for the same arguments."""
    return _from_word(_key(state_at(_as_address(owner), 0), words(vector), count))


def run(owner: int, vector: int, count: int) -> int:
    """Run `(plan's address, input, output)`, all checked by the caller. Returns False if no call may start."""
    state, arguments = state_at(_as_address(owner), 0), words(vector)
    if state.busy or state.ended:
        return _answer(state, False)
    return _run(state, _as_address(arguments[0]), _data(arguments[1]), _data(arguments[2]))


def resume(owner: int, vector: int, count: int) -> int:
    """Go on with a stalled call for a while. Returns whether it is done."""
    state = state_at(_as_address(owner), 0)
    return _answer(state, _drive_unlocked(state))


ENTRIES = (quick, key_of, run, resume)

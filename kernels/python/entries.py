"""The functions that Python calls.

`method` stands in for a Python method. It reads its arguments where they lie, and if an earlier call with
the same key left a memo, it runs that plan. So a repeated call costs no Python frame and no argument checks.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, words
from ringcoll.kernels.executor.records import memo_at, method_at, plan_at, state_at
from ringcoll.kernels.executor.sweep import begin, drive, spin
from ringcoll.kernels.layouts.state import FIRST, FRESH, MEMO_SETS, MEMO_WAYS, NO_ARRAY, SECOND
from ringcoll.kernels.python.keys import key_of
from ringcoll.kernels.python.objects import (
    acquire_interpreter,
    as_address,
    bind,
    call_alone,
    call_with,
    data_of,
    drop,
    from_word,
    keep,
    release_interpreter,
)


@compiled
def _answer(state: Any, value: bool) -> int:
    result = state.true if value else state.false
    keep(result)
    return result


@compiled
def _drive_unlocked(state: Any) -> bool:
    thread = release_interpreter()
    done = drive(state)
    acquire_interpreter(thread)
    return done


@compiled
def _run(state: Any, plan: int, source: int, target: int) -> bool:
    """Run a whole call. Returns False with the supervisor's exception set if it fails.

    `busy` changes only under the interpreter's lock, which is what keeps a second thread out.
    """
    state.busy = 1
    done = begin(state, plan, source, target) and ((plan_at(plan, 0).brief and spin(state)) or _drive_unlocked(state))
    if not done:
        outcome = call_alone(state.supervisor)
        drop(outcome)
        done = outcome != 0
        state.ended |= not done
    state.busy = 0
    return done


@compiled
def _pick(which: int, first: int, second: int, fresh: int) -> int:
    return first if which == FIRST else second if which == SECOND else fresh


@compiled
def _repeat(state: Any, memo: Any, first: int, second: int) -> int:
    if memo.result == FRESH:
        state.busy = 1  # allocating may let another thread run
        result = call_alone(memo.allocate)
        state.busy = 0
        if not result:
            return 0
    else:
        result = _pick(memo.result, first, second, state.none)
        keep(result)
    source = 0 if memo.source == NO_ARRAY else data_of(_pick(memo.source, first, second, result)) + memo.source_offset
    target = 0 if memo.target == NO_ARRAY else data_of(_pick(memo.target, first, second, result)) + memo.target_offset
    counter = words(memo.counter)
    if _run(state, memo.plan, source, target):
        counter[0] += 1
        return result
    drop(result)
    return 0


@compiled
def _bind_new(function: int, value: int) -> int:
    """Takes over both references. Null, which carries an exception, is passed on."""
    bound = bind(function, value) if function and value else 0
    drop(function)
    drop(value)
    return bound


def method(record: int, owner: int, vector: int, count: int, names: int) -> int:
    """Call a `Method` of `owner`: by its memo, else through Python, which may leave one."""
    own = method_at(record, 0)
    view, key = words(owner + own.state_offset)[0], 0
    if view:
        state = state_at(data_of(view), 0)
        if not (state.gate or state.busy or state.ended):
            key, first, second = key_of(state, own, vector, count, names)
            for way in range(MEMO_WAYS if key else 0):
                memo = memo_at(state.memos, (key & (MEMO_SETS - 1)) * MEMO_WAYS + way)
                if memo.key == key:
                    if memo.plan:
                        return _repeat(state, memo, first, second)
                    key = 0  # known to need Python, so there is nothing to learn
                    break
    function = own.learner if key else own.function
    keep(function)
    keep(owner)
    bound = _bind_new(_bind_new(function, from_word(key)) if key else function, owner)
    result = call_with(bound, vector, count, names) if bound else 0
    drop(bound)
    return result


def run(owner: int, vector: int, count: int) -> int:
    """Run `(plan's address, input, output)`, all checked by the caller. Returns False if no call may start."""
    state, arguments = state_at(as_address(owner), 0), words(vector)
    if state.busy or state.ended:
        return _answer(state, False)
    done = _run(state, as_address(arguments[0]), data_of(arguments[1]), data_of(arguments[2]))
    return _answer(state, True) if done else 0


def resume(owner: int, vector: int, count: int) -> int:
    """Go on with a stalled call for a while. Returns whether it is done."""
    state = state_at(as_address(owner), 0)
    return _answer(state, _drive_unlocked(state))


ENTRIES = (method, run, resume)

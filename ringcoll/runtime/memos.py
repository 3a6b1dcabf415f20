"""Lets compiled code repeat a call that Python has checked and run, without Python.

A method that is marked `repeatable` is replaced by a compiled one, which knows calls by the keys of
`kernels/keys.py`. For a new key it has the Python method run, and `Memos` looks at what the executor was
given. If that was one plan on the caller's own arrays, the same plan is all that the next such call needs.
"""

import ctypes
import inspect
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from types import FunctionType, NoneType
from typing import Any

import numpy as np

from ringcoll.kernels.layouts.packed import blank
from ringcoll.kernels.layouts.state import FIRST, FRESH, MEMO_SETS, MEMO_WAYS, NO_ARRAY, SECOND, Memo, State
from ringcoll.kernels.python.callables import compiled_method
from ringcoll.runtime.binding import BoundPlan, plan_at
from ringcoll.runtime.repeatable import BUFFERS
from ringcoll.runtime.team.mpi import MPI
from ringcoll.schedule import Schedule

Counters = Mapping[str, ctypes.c_int64]

_INTEGERS = (int, np.int64, np.int32)
# Keys know these by identity, which is sound as their meaning cannot change.
_CONSTANTS = (NoneType, MPI.Op, MPI.Datatype, type(MPI.IN_PLACE), bool, FunctionType, Schedule)
_compiling = threading.Lock()


def memo_fields() -> dict[str, int | bytes]:
    """The fields of a `State` that hold the memos, and that let compiled code read Python's objects."""
    return {
        "array_type": id(np.ndarray),
        "integer_types": np.array([*map(id, _INTEGERS), 0]).tobytes(),
        "constant_types": np.array([*map(id, _CONSTANTS), 0]).tobytes(),
        "text_type": id(str),
        "list_type": id(list),
        "tuple_type": id(tuple),
        "tuple_header_bytes": tuple.__basicsize__,
        "none": id(None),
        "true": id(True),
        "false": id(False),
        "memos": blank(Memo, MEMO_SETS * MEMO_WAYS),
    }


class Memos:
    """The table of one engine."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._table = (Memo * (MEMO_SETS * MEMO_WAYS)).from_address(state.memos)
        self._alive: dict[int, list[object]] = {}  # by row: all that its key and its fields point to
        self._turn = 0

    def serve(self, owner: Any, kind: type, counters: Counters | None = None) -> None:
        """Repeat the calls of `owner`, and count them by name. `kind` is the class that has the methods.

        Its only slot is `_ringcoll_state`, which compiled code reads by its place.
        """
        with _compiling:
            _compile_methods(kind)
        owner._ringcoll_learn = partial(self._learn, defaultdict(ctypes.c_int64) if counters is None else counters)
        owner._ringcoll_state = np.frombuffer(memoryview(self._state), np.uint8)

    def forget(self) -> None:
        for memo in self._table:
            memo.key = 0

    def close(self) -> None:
        """Let go of the plans, once no call can run."""
        self._alive.clear()

    def _learn(self, counters: Counters, key: int, name: str, before: int, given: "_Arguments", result: Any) -> None:
        state = self._state
        state.gate += 1  # no repeat starts from here on, so a row can change
        try:
            plan, source, target = plan_at(state.plan), state.input, state.output
            if state.gate > 1 or state.busy or state.ended:
                return
            ran_one_plan = state.call == before + 1 and given.fit_key
            if not (plan and ran_one_plan and (memo := _memo_of(key, plan, source, target, given.arrays, result))):
                self._store(Memo(key), [])
                return
            alive = [*map(self._hold, given.identities), plan, counters[name]]
            memo.counter = ctypes.addressof(counters[name])
            if memo.result == FRESH:
                alive.append(partial(np.empty, result.shape, result.dtype))
                memo.allocate = id(alive[-1])
            self._store(memo, alive)
        finally:
            state.gate -= 1

    def _hold(self, value: object) -> object:
        """A function may refer to the communicator, which would then never count as dropped."""
        return weakref.ref(value, lambda _: self.forget()) if isinstance(value, FunctionType) else value

    def _store(self, memo: Memo, alive: list[object]) -> None:
        """Take an empty row, or else one that has no plan. Only a memo with a plan displaces another."""
        first = memo.key % MEMO_SETS * MEMO_WAYS
        rows = [row for row in range(first, first + MEMO_WAYS) if not (self._table[row].key and self._table[row].plan)]
        if rows or memo.plan:
            self._turn += 1
            row = min(rows, key=lambda row: bool(self._table[row].key), default=first + self._turn % MEMO_WAYS)
            self._table[row], self._alive[row] = memo, alive


class _Arguments:
    """A call's arguments as its key sees them: the buffers' `arrays`, and what counts by identity."""

    def __init__(self, buffers: tuple[str, ...], named: dict[str, Any]) -> None:
        self.arrays: dict[int, np.ndarray] = {}
        rest = dict(named)
        for role, name in enumerate(buffers):
            form = named.get(name)
            array, *details = form if type(form) in (list, tuple) and form else [form]
            if type(array) is np.ndarray:
                self.arrays[role], rest[name] = array, details
        leaves = list(_leaves(list(rest.values())))
        contents = [leaf for leaf in leaves if type(leaf) is np.ndarray]
        constants = [leaf for leaf in leaves if type(leaf) in _CONSTANTS]
        self.identities = [*named, *constants, *(array.dtype for array in (*self.arrays.values(), *contents))]
        names_are_known = all(type(name) is str and name is sys.intern(name) for name in named)
        may_be_freed = any(isinstance(leaf, MPI.Datatype) and leaf and not leaf.is_predefined for leaf in constants)
        self.fit_key = names_are_known and not may_be_freed and not any(array.dtype.hasobject for array in contents)


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _memo_of(
    key: int, plan: BoundPlan, source: int, target: int, arrays: dict[int, np.ndarray], result: Any
) -> Memo | None:
    """None if the executor was given a copy, or if the result is more than an array."""
    returned = NO_ARRAY if result is None else next((r for r in (SECOND, FIRST) if arrays.get(r) is result), FRESH)
    if returned == FRESH:
        if type(result) is not np.ndarray or result.base is not None:
            return None
        arrays = arrays | {FRESH: result}
    reads, writes = _locate(source, plan.record.input_bytes, arrays), _locate(target, plan.record.output_bytes, arrays)
    if not (reads and writes):
        return None
    memo = Memo(key, plan.address, result=returned)
    (memo.source, memo.source_offset), (memo.target, memo.target_offset) = reads, writes
    return memo


def _locate(address: int, size: int, arrays: dict[int, np.ndarray]) -> tuple[int, int] | None:
    """The array that holds these bytes, and how far in. Where two do, the key has their distance."""
    for role, array in arrays.items():
        if 0 <= (offset := address - array.ctypes.data) <= array.nbytes - size:
            return role, offset
    return None if size else (NO_ARRAY, 0)


def _learner(function: Callable[..., Any], positional: list[str]) -> Callable[..., Any]:
    def learn(key: int, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        before = State.from_buffer(owner._ringcoll_state).call
        result = function(owner, *arguments, **keywords)
        given = _Arguments(BUFFERS[function], dict(zip(positional, arguments)) | keywords)
        owner._ringcoll_learn(key, function.__name__, before, given, result)
        return result

    return learn


@cache
def _compile_methods(kind: type) -> None:
    for name, function in list(vars(kind).items()):
        if isinstance(function, FunctionType) and function in BUFFERS:
            parameters = list(inspect.signature(function).parameters.values())[1:]
            positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
            buffers = BUFFERS[function]
            leading = sum(buffer in positional for buffer in buffers)
            setattr(kind, name, compiled_method(kind, function, _learner(function, positional), buffers, leading))

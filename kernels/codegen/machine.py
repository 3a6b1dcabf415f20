"""What compiled code needs from the machine and Numba lacks: raw memory, atomics and C calls."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES

WORD = ir.IntType(64)
INT = ir.IntType(32)
C_INT = 0xFFFFFFFF  # the part of a word that a C int takes

# The code is saved and run without Numba, so it may neither allocate nor raise.
OPTIONS = {"error_model": "numpy", "_nrt": False}
compiled: Callable[..., Any] = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


def _word_pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


def rows(record: Any) -> Any:
    """Make `row(address, index)`, which views one element of a C array of records."""
    row_type = from_dtype(np.dtype(record))

    @intrinsic
    def row(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            offset = builder.mul(values[1], WORD(ctypes.sizeof(record)))
            return builder.inttoptr(builder.add(values[0], offset), context.get_value_type(row_type))

        return row_type(types.int64, types.int64), emit

    return row


@intrinsic
def words(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _word_pointer(builder, values[0])

    return types.CPointer(types.int64)(types.int64), emit


@intrinsic
def load_acquire(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_word_pointer(builder, values[0]), "acquire", 8)

    return types.int64(types.int64), emit


@intrinsic
def store_release(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], _word_pointer(builder, values[0]), "release", 8)

    return types.void(types.int64, types.int64), emit


@intrinsic
def compare_and_swap(_: Any, address: Any, expected: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(_word_pointer(builder, values[0]), values[1], values[2], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(types.int64, types.int64, types.int64), emit


@intrinsic
def fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit


def emit_prefetch(builder: Any, address: Any, to_write: bool = False) -> None:
    """Fetch a line of data, to keep. Any address will do, as this never faults."""
    pointer = ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [pointer, INT, INT, INT])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, pointer), INT(int(to_write)), INT(3), INT(1)])


def _prefetcher(to_write: bool) -> Any:
    @intrinsic
    def fetch(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            emit_prefetch(builder, values[0], to_write)

        return types.void(types.int64), emit

    return fetch


prefetch, prefetch_to_write = _prefetcher(to_write=False), _prefetcher(to_write=True)


def _line_mover(past_cache: bool) -> Any:
    """Make `move(target, source)`, which fills the cache line that starts at `target`."""

    @intrinsic
    def move(_: Any, target: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            line = ir.VectorType(WORD, CACHE_LINE_BYTES // 8).as_pointer()
            to, at = (builder.inttoptr(value, line) for value in values)
            store = builder.store(builder.load(at, align=1), to, align=CACHE_LINE_BYTES)
            if past_cache:
                store.set_metadata("nontemporal", builder.module.add_metadata([INT(1)]))

        return types.void(types.int64, types.int64), emit

    return move


copy_line, stream_line = _line_mover(past_cache=False), _line_mover(past_cache=True)


@intrinsic
def mix(_: Any, state: Any, word: Any) -> Any:
    """One round of a 64-bit hash. Numba's own signed multiplication may not overflow."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.mul(builder.xor(*values), WORD(0x2545F4914F6CDD1D))
        return builder.xor(product, builder.lshr(product, WORD(29)))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def pause(_: Any) -> Any:
    """Tell the processor that this is a spin loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        hint = {"x86_64": "pause", "aarch64": "yield"}.get(platform.machine(), "")
        builder.asm(ir.FunctionType(ir.VoidType(), []), hint, "~{memory}", [], side_effect=True)

    return types.void(), emit


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call a C function that returns an int, by address.

    64-bit ABIs pass ints, handles and pointers alike, so one form serves every MPI library.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(cgutils.unpack_tuple(builder, values[1]), arguments)
        passed = [context.cast(builder, value, kind, types.int64) for value, kind in given]
        target = builder.inttoptr(values[0], ir.FunctionType(INT, [WORD] * len(passed)).as_pointer())
        return builder.sext(builder.call(target, passed), WORD)

    return types.int64(types.int64, arguments), emit


@intrinsic
def two_words(_: Any) -> Any:
    """The address of room on the stack."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, WORD, size=2), WORD)

    return types.int64(), emit


def external(name: str, arguments: int) -> Any:
    """A function of the C library or of Python, on words."""
    return types.ExternalFunction(name, types.int64(*[types.int64] * arguments))


sched_yield = external("sched_yield", 0)
memcpy = external("memcpy", 3)
_clock_gettime = external("clock_gettime", 2)
_nanosleep = external("nanosleep", 2)
_CLOCK_MONOTONIC = 1
_NS_PER_SECOND = 10**9


@compiled
def now_ns() -> int:
    """The clock of `time.monotonic_ns`."""
    time = two_words()
    _clock_gettime(_CLOCK_MONOTONIC, time)
    return words(time)[0] * _NS_PER_SECOND + words(time)[1]


@compiled
def sleep_ns(duration: int) -> None:
    """Sleep for less than a second."""
    time = two_words()
    words(time)[0] = 0
    words(time)[1] = duration
    _nanosleep(time, 0)

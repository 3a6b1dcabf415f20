"""What compiled code needs from the machine and Numba lacks: raw memory, atomics and C calls."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES

WORD = ir.IntType(64)
INT = ir.IntType(32)
C_INT = 0xFFFFFFFF  # the part of a word that a C int takes

# The code is saved and run without Numba, so it may neither allocate nor raise.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
compiled: Callable[..., Any] = register_jitable(**OPTIONS)
INLINED: list[str] = []  # how the symbols of `inlined` functions begin


def inlined(function: Callable[..., Any]) -> Any:
    """As `compiled`, for a function that every small call passes through.

    Numba returns results through memory, which costs as much as these functions do. The build inlines them once,
    at its end. Numba's own `forceinline` does so at every level, and takes minutes.
    """
    parts = [*function.__module__.split("."), function.__name__]
    INLINED.append(f"_ZN{''.join(f'{len(part)}{part}' for part in parts)}B")
    return compiled(function)


def _word_pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


def _type_of(record: Any) -> Any:
    return from_dtype(np.dtype(record))


def rows(record: Any) -> Any:
    """Make `row(address, index)`, which views one element of a C array of records."""
    row_type = _type_of(record)

    @intrinsic
    def row(_: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            offset = builder.mul(values[1], WORD(ctypes.sizeof(record)))
            return builder.inttoptr(builder.add(values[0], offset), context.get_value_type(row_type))

        return row_type(types.int64, types.int64), emit

    return row


def _viewer(element: Any) -> Any:
    @intrinsic
    def view(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), emit

    return view


words, ints, octets, doubles = map(_viewer, (types.int64, types.int32, types.uint8, types.float64))


@intrinsic
def address_of(_: Any, record: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], WORD)

    return types.int64(record), emit


def global_record(name: str, record: Any) -> Any:
    """Make `get()`, which views the record that the compiled code has under this name."""
    record_type = _type_of(record)

    @intrinsic
    def get(_: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            variable = builder.module.globals.get(name)
            if variable is None:
                variable = ir.GlobalVariable(builder.module, ir.ArrayType(WORD, ctypes.sizeof(record) // 8), name)
                variable.linkage, variable.initializer = "weak", variable.value_type(None)
            return builder.bitcast(variable, context.get_value_type(record_type))

        return record_type(), emit

    return get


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
                # Or LLVM would merge it with an ordinary store on another branch, and drop the hint.
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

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


@intrinsic(prefer_literal=True)
def stack_words(_: Any, count: Any) -> Any:
    """The address of room on the stack for a constant number of words, which start at zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, ir.ArrayType(WORD, count.literal_value), zfill=True), WORD)

    return types.int64(count), emit


@intrinsic(prefer_literal=True)
def copy_fixed(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy a constant number of bytes, at any alignment, with no call."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, at = (builder.inttoptr(value, ir.IntType(8).as_pointer()) for value in values[:2])
        cgutils.raw_memcpy(builder, to, at, WORD(size.literal_value), 1)

    return types.void(types.int64, types.int64, size), emit


@intrinsic(prefer_literal=True)
def copy_swapped(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy a number of a constant size, at any alignment, with its bytes reversed."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, at = (builder.inttoptr(value, ir.IntType(8 * size.literal_value).as_pointer()) for value in values[:2])
        builder.store(builder.bswap(builder.load(at, align=1)), to, align=1)

    return types.void(types.int64, types.int64, size), emit


def _division(name: str) -> Any:
    @intrinsic
    def divide(_: Any, dividend: Any, divisor: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, name)(*values)

        return types.int64(types.int64, types.int64), emit

    return divide


# For numbers that are not negative, where Python's rounding towards minus infinity would only add branches.
quotient, remainder = _division("udiv"), _division("urem")


@compiled
def round_up(size: int, unit: int) -> int:
    """To a multiple of a power of two."""
    return (size + unit - 1) & -unit


def external(name: str, arguments: int) -> Any:
    """A function of the C library or of Python, on words."""
    return types.ExternalFunction(name, types.int64(*[types.int64] * arguments))


sched_yield = external("sched_yield", 0)
memcpy, memmove = external("memcpy", 3), external("memmove", 3)
calloc, free = external("calloc", 2), external("free", 1)
_clock_gettime = external("clock_gettime", 2)
_nanosleep = external("nanosleep", 2)
_sem_timedwait = external("sem_timedwait", 2)
ring_bell, await_bell = external("sem_post", 1), external("sem_wait", 1)
_CLOCK_REALTIME, _CLOCK_MONOTONIC = 0, 1
_NS_PER_SECOND = 10**9


@compiled
def now_ns() -> int:
    """The clock of `time.monotonic_ns`."""
    time = stack_words(2)
    _clock_gettime(_CLOCK_MONOTONIC, time)
    return words(time)[0] * _NS_PER_SECOND + words(time)[1]


@compiled
def wait_for_bell(semaphore: int, duration: int) -> bool:
    """Sleep until a semaphore is posted, for less than a second. Returns whether it was."""
    time = stack_words(2)
    _clock_gettime(_CLOCK_REALTIME, time)
    end = words(time)[1] + duration
    words(time)[0] += quotient(end, _NS_PER_SECOND)
    words(time)[1] = remainder(end, _NS_PER_SECOND)
    return _sem_timedwait(semaphore, time) & C_INT == 0


@compiled
def sleep_ns(duration: int) -> None:
    """Sleep for less than a second."""
    time = stack_words(2)
    words(time)[0] = 0
    words(time)[1] = duration
    _nanosleep(time, 0)

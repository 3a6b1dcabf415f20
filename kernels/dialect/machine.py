"""What compiled code needs from the processor: atomics, fences, prefetches and cache lines."""

import platform
from typing import Any

from llvmlite import ir

from ringcoll.kernels.dialect.functions import compiled, instruction
from ringcoll.kernels.dialect.types import Address, Borrowed
from ringcoll.kernels.layouts.words import CACHE_LINE_BYTES, Word

I32, I64, POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()


def declare(builder: Any, name: str, result: Any, *parameters: Any) -> Any:
    """The function of this name in the builder's module."""
    return builder.module.globals.get(name) or ir.Function(builder.module, ir.FunctionType(result, parameters), name)


def _as(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.bitcast(pointer, kind.as_pointer())


def _assembly(builder: Any, **by_processor: str) -> None:
    builder.asm(ir.FunctionType(ir.VoidType(), []), by_processor.get(platform.machine(), ""), "~{memory}", [], True)


@instruction(lambda b, word, old, new: b.extract_value(b.cmpxchg(_as(b, word, I64), old, new, "seq_cst"), 1))
def compare_and_swap(word: Word, expected: int, value: int) -> bool:
    """Whether the word had the expected value, and so has the new one."""


@instruction(lambda b, word, amount: b.add(b.atomic_rmw("add", _as(b, word, I64), amount, "seq_cst"), amount))
def atomic_add(word: Word, amount: int) -> int:
    """Returns the sum."""


@instruction(lambda b: b.fence("release"))
def release_fence() -> None:
    """No later store is seen before an earlier one."""


@instruction(lambda b: _assembly(b, x86_64="sfence", aarch64="dmb ishst"))
def drain_stores() -> None:
    """Wait for non-temporal stores, which a release store alone does not order."""


@instruction(lambda b: b.fence("seq_cst"))
def full_fence() -> None:
    """Wait for all earlier loads and stores."""


@instruction(lambda b: _assembly(b, x86_64="pause", aarch64="yield"))
def pause() -> None:
    """Tell the processor that this is a spin loop."""


def emit_prefetch(builder: Any, address: Any, to_write: bool = False) -> None:
    function = declare(builder, "llvm.prefetch.p0", ir.VoidType(), POINTER, I32, I32, I32)
    builder.call(function, [address, I32(int(to_write)), I32(3), I32(1)])


@instruction(emit_prefetch)
def prefetch(address: Address) -> None:
    """Fetch a line, to read it. Any address will do, as this never faults."""


@instruction(lambda b, address: emit_prefetch(b, address, to_write=True))
def prefetch_to_write(address: Address) -> None:
    """Fetch a line, and take it from the other cores."""


def _move(builder: Any, target: Any, source: Any, kind: Any, alignment: int = 1, swapped: bool = False) -> Any:
    value = builder.load(_as(builder, source, kind), align=1)
    return builder.store(builder.bswap(value) if swapped else value, _as(builder, target, kind), align=alignment)


_LINE = ir.VectorType(I64, CACHE_LINE_BYTES // 8)


@instruction(lambda b, target, source: _move(b, target, source, _LINE, CACHE_LINE_BYTES))
def copy_line(target: Address, source: Address) -> None:
    """Fill the cache line that starts at `target`."""


def _emit_past_cache(builder: Any, target: Any, source: Any) -> None:
    store = _move(builder, target, source, _LINE, CACHE_LINE_BYTES)
    store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
    # Or LLVM would merge it with an ordinary store on another branch, and drop the hint.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@instruction(_emit_past_cache)
def copy_line_past_cache(target: Address, source: Address) -> None:
    """As `copy_line`, with a non-temporal store."""


def _emit_swapped(builder: Any, target: Any, source: Any, size: Any) -> None:
    for width in (2, 4, 8, 16):
        with builder.if_then(builder.icmp_signed("==", size, I64(width))):
            _move(builder, target, source, ir.IntType(8 * width), swapped=True)


@instruction(_emit_swapped)
def copy_swapped(target: Address, source: Address, size: int) -> None:
    """Copy a number of 2, 4, 8 or 16 bytes, with its bytes reversed."""


def _emit_mix(builder: Any, state: Any, word: Any) -> Any:
    product = builder.mul(builder.xor(state, word), I64(0x2545F4914F6CDD1D))
    return builder.xor(product, builder.lshr(product, I64(29)))


@instruction(_emit_mix)
def mix(state: int, word: int) -> int:
    """One round of a 64-bit hash. Numba's own signed multiplication may not overflow."""


@instruction(lambda b, dividend, divisor: b.udiv(dividend, divisor))
def quotient(dividend: int, divisor: int) -> int:
    """Of numbers that are not negative, where Python's rounding towards minus infinity would only add branches."""


@instruction(lambda b, dividend, divisor: b.urem(dividend, divisor))
def remainder(dividend: int, divisor: int) -> int:
    """Of numbers that are not negative."""


@instruction(lambda b, value: value)
def object_address(value: Borrowed) -> Address:
    """Where an object lies, as `id` gives it."""


@compiled
def round_up(size: int, unit: int) -> int:
    """To a multiple of a power of two."""
    return (size + unit - 1) & -unit

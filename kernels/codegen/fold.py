"""The reduction kernels: one fused pass over any number of sources and targets.

A kernel is `fold(arguments, sources, targets, count, divisor)`. It folds the sources from left to
right in registers and stores the result to each target, which may be one of the sources. A divisor
above zero marks the result as final: only then is it averaged, or rounded to 16 bits.

The loops are written as vector code. Their operand counts are known only at run time, and the
targets may alias the sources, so the loop vectoriser would leave them scalar.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ringcoll.kernels.codegen import halves
from ringcoll.kernels.codegen.halves import like, splat
from ringcoll.kernels.codegen.machine import INT, WORD, emit_prefetch
from ringcoll.kernels.layouts.plan import Argument
from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES
from ringcoll.kernels.operations import COMPLEXES, HALVES, INTEGERS

# Bytes of accumulator for each turn of the main loop, and of the loops that finish the tail.
# More would spill registers on AVX2; fewer would expose the cost of looping over the operands.
BLOCK_BYTES = (256, 32)
PREFETCH_BYTES = 1024  # covers the latency of memory, and crosses the page ends at which the processor stops


def _shuffle(b: Any, first: Any, second: Any, pick: Callable[[int], int]) -> Any:
    lanes = first.type.count
    return b.shuffle_vector(first, second, ir.Constant(like(first, INT), [pick(i) for i in range(lanes)]))


def _complex_product(b: Any, x: Any, y: Any) -> Any:
    straight = b.fmul(_shuffle(b, x, x, lambda i: i & ~1), y)
    crossed = b.fmul(_shuffle(b, x, x, lambda i: i | 1), _shuffle(b, y, y, lambda i: i ^ 1))
    lanes = x.type.count
    return _shuffle(b, b.fsub(straight, crossed), b.fadd(straight, crossed), lambda i: i + lanes * (i & 1))


def _truth(b: Any, x: Any) -> Any:
    return b.zext(b.icmp_unsigned("!=", x, splat(x, 0)), x.type)


class _Kernel:
    def __init__(self, module: Any, symbol: str, native_halves: bool) -> None:
        _, self.element, self.operation = symbol.split("_")
        self.is_half = self.element in HALVES
        self.per_element = 2 if self.element in COMPLEXES else 1
        self.scalar_bytes = 4 if self.is_half else np.dtype(self.element).itemsize // self.per_element
        if self.element in INTEGERS:
            self.scalar = ir.IntType(8 * self.scalar_bytes)
        else:
            self.scalar = ir.FloatType() if self.scalar_bytes == 4 else ir.DoubleType()
        if self.element == "bfloat16":
            self.widen, self.narrow = halves.widen_bfloat16, halves.narrow_bfloat16
        elif native_halves:
            self.widen, self.narrow = halves.widen_float16, halves.narrow_float16
        else:
            self.widen, self.narrow = halves.widen_float16_portably, halves.narrow_float16_portably
        function = ir.Function(module, ir.FunctionType(INT, [WORD] * 5), symbol)
        self.arguments, self.sources, self.targets, self.count, self.divisor = function.args
        self.b = ir.IRBuilder(function.append_basic_block())

    def emit(self) -> None:
        b = self.b
        scalars = b.mul(self.count, WORD(self.per_element))
        start = WORD(0)
        for lanes in (*(size // self.scalar_bytes for size in BLOCK_BYTES), self.per_element):
            stop = b.and_(scalars, WORD(-lanes))
            with cgutils.for_range_slice(b, start, stop, WORD(lanes), WORD) as (index, _):
                self._block(index, lanes)
            start = stop
        b.ret(INT(0))

    def _block(self, index: Any, lanes: int) -> None:
        b = self.b
        total = cgutils.alloca_once(b, ir.VectorType(self.scalar, lanes))
        b.store(self._load(WORD(0), index, lanes), total)
        with cgutils.for_range(b, self.sources, start=WORD(1)) as loop:
            b.store(self._combine(b.load(total), self._load(loop.index, index, lanes)), total)
        with b.if_else(b.icmp_signed(">", self.divisor, WORD(0))) as (final, partial):
            with final:
                self._store(self._finish(b.load(total)), index)
            with partial:
                self._store(b.load(total), index)

    def _field(self, operand: Any, name: str) -> Any:
        b = self.b
        row = b.add(self.arguments, b.mul(operand, WORD(ctypes.sizeof(Argument))))
        return b.load(b.inttoptr(b.add(row, WORD(getattr(Argument, name).offset)), WORD.as_pointer()))

    def _scalar_bytes(self, vector: Any) -> int:
        return 2 if self.is_half and vector.element == halves.SHORT else self.scalar_bytes

    def _pointer(self, operand: Any, index: Any, vector: Any) -> Any:
        address = self.b.add(self._field(operand, "address"), self.b.mul(index, WORD(self._scalar_bytes(vector))))
        return self.b.inttoptr(address, vector.as_pointer())

    def _read(self, operand: Any, index: Any, vector: Any) -> Any:
        b, pointer = self.b, self._pointer(operand, index, vector)
        for line in range(vector.count * self._scalar_bytes(vector) // CACHE_LINE_BYTES):
            emit_prefetch(b, b.add(b.ptrtoint(pointer, WORD), WORD(PREFETCH_BYTES + line * CACHE_LINE_BYTES)))
        return b.load(pointer, align=1)

    def _load(self, operand: Any, index: Any, lanes: int) -> Any:
        b, vector = self.b, ir.VectorType(self.scalar, lanes)
        if not self.is_half:
            return self._read(operand, index, vector)
        value = cgutils.alloca_once(b, vector)
        with b.if_else(b.icmp_signed("!=", self._field(operand, "widening"), WORD(0))) as (wide, narrow):
            with wide:
                b.store(self._read(operand, index, vector), value)
            with narrow:
                shorts = self._read(operand, index, ir.VectorType(halves.SHORT, lanes))
                b.store(self.widen(b, shorts), value)
        return b.load(value)

    def _store(self, value: Any, index: Any) -> None:
        b = self.b
        with cgutils.for_range(b, b.add(self.sources, self.targets), start=self.sources) as loop:
            b.store(value, self._pointer(loop.index, index, value.type), align=1)

    def _combine(self, x: Any, y: Any) -> Any:
        b, operation = self.b, self.operation
        relation = "<" if operation == "min" else ">"
        if self.element in INTEGERS:
            if operation in ("min", "max"):
                compare = b.icmp_unsigned if self.element.startswith("u") else b.icmp_signed
                return b.select(compare(relation, x, y), x, y)
            if operation in ("land", "lxor"):
                return (b.and_ if operation == "land" else b.xor)(_truth(b, x), _truth(b, y))
            return {"sum": b.add, "prod": b.mul, "band": b.and_, "bxor": b.xor}.get(operation, b.or_)(x, y)
        if operation in ("min", "max"):  # a NaN on either side wins, as in NumPy
            return b.select(b.or_(b.fcmp_ordered(relation, x, y), b.fcmp_unordered("uno", x, x)), x, y)
        if operation == "prod":
            return _complex_product(b, x, y) if self.element in COMPLEXES else b.fmul(x, y)
        return b.fadd(x, y)

    def _finish(self, total: Any) -> Any:
        b = self.b
        if self.operation in ("land", "lor", "lxor"):
            return _truth(b, total)
        if self.operation == "avg":
            divisor = b.insert_element(splat(total, 0.0), b.sitofp(self.divisor, self.scalar), INT(0))
            total = b.fdiv(total, _shuffle(b, divisor, divisor, lambda i: 0))
        return self.narrow(b, total) if self.is_half else total


def define(module: Any, symbol: str, native_halves: bool) -> None:
    """Add the kernel that `operations.kernel_for` names to an LLVM module."""
    _Kernel(module, symbol, native_halves).emit()

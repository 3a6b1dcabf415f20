"""The reduction kernels: one fused pass over any number of sources and targets.

A kernel has the signature `layouts.memory.Kernel`. It combines the sources from left to
right in registers and stores the result to each target, which may be one of the sources. A divisor
above zero marks the result as final: only then is it averaged, or rounded to 16 bits.

The loops are written as vector code. Their operand counts are known only at run time, and the
targets may alias the sources, so the loop vectoriser would leave them scalar.
"""

import marshal
import platform
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from ringcoll.kernels.build.objects import keep_frame, loadable, new_module
from ringcoll.kernels.dialect.functions import CHECKED
from ringcoll.kernels.dialect.machine import I32, I64, POINTER, emit_prefetch
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.layouts.memory import Argument
from ringcoll.kernels.layouts.words import CACHE_LINE_BYTES
from ringcoll.kernels.operations import COMPLEXES, CONVERSIONS, HALVES, INTEGERS, KERNELS
from ringcoll.kernels.reductions import halves
from ringcoll.kernels.reductions.codecs import Codec
from ringcoll.kernels.reductions.combining import FINISHES, rule_for, shuffle
from ringcoll.kernels.reductions.halves import splat
from ringcoll.kernels.target import processor

# Bytes of accumulator for each turn of the main loop, and of the loops that finish the tail.
# More would spill registers on AVX2; fewer would expose the cost of looping over the operands.
BLOCK_BYTES = (256, 32)
PREFETCH_BYTES = 1024  # covers the latency of memory, and crosses the page ends at which the processor stops


class _Kernel:
    def __init__(self, module: Any, symbol: str, native_halves: bool) -> None:
        _, self.element, self.operation = symbol.split("_", 2)
        self._combine = rule_for(self.element, self.operation)
        self.is_half = self.element in HALVES
        self.per_element = 2 if self.element in COMPLEXES else 1
        self.scalar_bytes = 4 if self.is_half else np.dtype(self.element).itemsize // self.per_element
        if self.element in INTEGERS:
            self.scalar = ir.IntType(8 * self.scalar_bytes)
        else:
            self.scalar = ir.FloatType() if self.scalar_bytes == 4 else ir.DoubleType()
        self.widen, self.narrow = halves.conversions(self.element, native_halves)
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, *[I64] * 4]), symbol)
        self.arguments, self.sources, self.targets, self.count, self.divisor = function.args
        self.b = ir.IRBuilder(function.append_basic_block())

    def emit(self) -> None:
        b = self.b
        scalars = b.mul(self.count, I64(self.per_element))
        start = I64(0)
        for lanes in (*(size // self.scalar_bytes for size in BLOCK_BYTES), self.per_element):
            stop = b.and_(scalars, I64(-lanes))
            with cgutils.for_range_slice(b, start, stop, I64(lanes), I64) as (index, _):
                self._block(index, lanes)
            start = stop
        b.ret_void()

    def _block(self, index: Any, lanes: int) -> None:
        b = self.b
        total = cgutils.alloca_once(b, ir.VectorType(self.scalar, lanes))
        b.store(self._load(I64(0), index, lanes), total)
        with cgutils.for_range(b, self.sources, start=I64(1)) as loop:
            b.store(self._combine(b, b.load(total), self._load(loop.index, index, lanes)), total)
        with b.if_else(b.icmp_signed(">", self.divisor, I64(0))) as (final, partial):
            with final:
                self._store(self._finish(b.load(total)), index)
            with partial:
                self._store(b.load(total), index)

    def _field(self, operand: Any, name: str, kind: Any) -> Any:
        b = self.b
        offset = b.add(b.mul(operand, I64(size_of(Argument))), I64(Argument.c_fields[name][0]))
        return b.load(b.bitcast(b.gep(self.arguments, [offset]), kind.as_pointer()))

    def _scalar_bytes(self, vector: Any) -> int:
        return 2 if self.is_half and vector.element == halves.SHORT else self.scalar_bytes

    def _pointer(self, operand: Any, index: Any, vector: Any) -> Any:
        address = self.b.gep(
            self._field(operand, "address", POINTER), [self.b.mul(index, I64(self._scalar_bytes(vector)))]
        )
        return self.b.bitcast(address, vector.as_pointer())

    def _read(self, operand: Any, index: Any, vector: Any) -> Any:
        b, pointer = self.b, self._pointer(operand, index, vector)
        for line in range(vector.count * self._scalar_bytes(vector) // CACHE_LINE_BYTES):
            emit_prefetch(b, b.gep(b.bitcast(pointer, POINTER), [I64(PREFETCH_BYTES + line * CACHE_LINE_BYTES)]))
        return b.load(pointer, align=1)

    def _load(self, operand: Any, index: Any, lanes: int) -> Any:
        b, vector = self.b, ir.VectorType(self.scalar, lanes)
        if not self.is_half:
            return self._read(operand, index, vector)
        value = cgutils.alloca_once(b, vector)
        with b.if_else(b.icmp_signed("!=", self._field(operand, "widening", I64), I64(0))) as (wide, narrow):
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

    def _finish(self, total: Any) -> Any:
        b = self.b
        if self.operation in FINISHES:
            ranks = (b.trunc if self.element in INTEGERS else b.sitofp)(self.divisor, self.scalar)
            divisor = b.insert_element(splat(total, 0), ranks, I32(0))
            total = FINISHES[self.operation](b, total, shuffle(b, divisor, divisor, lambda i: 0))
        return self.narrow(b, total) if self.is_half else total


def define(symbols: list[str]) -> Any:
    """The LLVM module of the kernels that have these names in `operations.py`."""
    module, native_halves = new_module(), platform.machine() == "aarch64" or "+f16c" in processor()[1]
    for symbol in symbols:
        (Codec if symbol in CONVERSIONS else _Kernel)(module, symbol, native_halves).emit()
        if CHECKED:
            keep_frame(module.globals[symbol])
    return llvm.parse_assembly(str(module))


def compile_unit(name: str) -> bytes:
    """All the kernels. They call nothing and are called by address, so they are an image of their own."""
    return marshal.dumps(loadable(define([*KERNELS, *CONVERSIONS])))

"""The vector kernels of compression. Each converts between a form of numbers and the floats in which sums are made.

A kernel has the signature `layouts.memory.Conversion`. One that reads adds to its target if its last argument is set.
One that writes first divides by its last argument, if that is above one.

In the form `int8`, a block is a float32 scale and then a byte for each element. A NaN or an infinity makes the scale
so too, and the whole block is read as NaN.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ringcoll.kernels.dialect.machine import I32, I64, POINTER, declare
from ringcoll.kernels.layouts.memory import BLOCK_ITEMS, SCALE_BYTES
from ringcoll.kernels.reductions import halves
from ringcoll.kernels.reductions.combining import shuffle
from ringcoll.kernels.reductions.halves import FLOAT, INT, SHORT, like, splat

_LANES = 32
_BYTE, _DOUBLE = ir.IntType(8), ir.DoubleType()
_STORED = {"float16": SHORT, "bfloat16": SHORT, "float32": FLOAT, "float64": _DOUBLE, "int8": _BYTE}
_MOST_STEPS = 127.0
_WHOLE = 1.5 * 2**23  # adding this leaves a float32's nearest whole number in its lowest bits


class Codec:
    def __init__(self, module: Any, symbol: str, native_halves: bool) -> None:
        _, verb, self._form, total = symbol.split("_")
        self._reads, self._stored, self._total = verb == "read", _STORED[self._form], _STORED[total]
        self._widen, self._narrow = halves.conversions(self._form, native_halves)
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, POINTER, I64, I64]), symbol)
        self._target, self._source, self._count, self._last = function.args
        self.b = ir.IRBuilder(function.append_basic_block())

    def emit(self) -> None:
        b = self.b
        stored, totals = (self._source, self._target) if self._reads else (self._target, self._source)
        with b.if_else(b.icmp_signed(">", self._last, I64(0 if self._reads else 1))) as branches:
            for is_set, branch in zip((True, False), branches):
                with branch:
                    if self._form == "int8":
                        self._blocks(stored, totals, is_set)
                    else:
                        (self._read if self._reads else self._write)(stored, totals, self._count, is_set, None)
        b.ret_void()

    def _blocks(self, stored: Any, totals: Any, is_set: bool) -> None:
        b = self.b
        with cgutils.for_range_slice(b, I64(0), self._count, I64(BLOCK_ITEMS), I64) as (first, number):
            left, block = b.sub(self._count, first), b.gep(stored, [b.mul(number, I64(BLOCK_ITEMS + SCALE_BYTES))])
            count = b.select(b.icmp_signed("<", left, I64(BLOCK_ITEMS)), left, I64(BLOCK_ITEMS))
            own = b.bitcast(self._at(totals, first, self._total, 1), POINTER)
            place, items = b.bitcast(block, FLOAT.as_pointer()), b.gep(block, [I64(SCALE_BYTES)])
            if self._reads:
                self._read(items, own, count, is_set, b.load(place, align=1))
            else:
                b.store(scale := b.fdiv(self._largest(own, count, is_set), FLOAT(_MOST_STEPS)), place, align=1)
                self._write(items, own, count, is_set, scale)

    def _each(self, count: Any, body: Callable[[Any, int], None]) -> None:
        b, start = self.b, I64(0)
        for lanes in (_LANES, 1):
            stop = b.and_(count, I64(-lanes))
            with cgutils.for_range_slice(b, start, stop, I64(lanes), I64) as (index, _):
                body(index, lanes)
            start = stop

    def _at(self, start: Any, index: Any, scalar: Any, lanes: int) -> Any:
        b = self.b
        return b.bitcast(
            b.gep(b.bitcast(start, scalar.as_pointer()), [index]), ir.VectorType(scalar, lanes).as_pointer()
        )

    def _spread(self, scalar: Any, lanes: int) -> Any:
        first = self.b.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), None), scalar, I32(0))
        return shuffle(self.b, first, first, lambda lane: 0)

    def _as(self, floats: Any, scalar: Any) -> Any:
        change = self.b.fpext if scalar == _DOUBLE else self.b.fptrunc
        return floats if floats.type.element == scalar else change(floats, like(floats, scalar))

    def _quotients(self, totals: Any, index: Any, lanes: int, divides: bool) -> Any:
        b, values = self.b, self.b.load(self._at(totals, index, self._total, lanes), align=1)
        values = b.fdiv(values, self._spread(b.sitofp(self._last, self._total), lanes)) if divides else values
        return self._as(values, _DOUBLE if self._stored == _DOUBLE else FLOAT)

    def _largest(self, totals: Any, count: Any, divides: bool) -> Any:
        """Of the magnitudes. They are compared as integers, among which a NaN is the largest."""
        b = self.b
        most = {
            lanes: cgutils.alloca_once_value(b, ir.Constant(ir.VectorType(INT, lanes), None)) for lanes in (_LANES, 1)
        }

        def look(index: Any, lanes: int) -> None:
            bits = b.bitcast(self._quotients(totals, index, lanes, divides), ir.VectorType(INT, lanes))
            bits, before = b.and_(bits, splat(bits, 0x7FFFFFFF)), b.load(most[lanes])
            b.store(b.select(b.icmp_signed(">", bits, before), bits, before), most[lanes])

        self._each(count, look)
        wide, tail = b.load(most[_LANES]), b.extract_element(b.load(most[1]), I32(0))
        largest = b.call(declare(b, f"llvm.vector.reduce.smax.v{_LANES}i32", INT, wide.type), [wide])
        return b.bitcast(b.select(b.icmp_signed(">", largest, tail), largest, tail), FLOAT)

    def _read(self, stored: Any, totals: Any, count: Any, adds: bool, scale: Any) -> None:
        b = self.b

        def read(index: Any, lanes: int) -> None:
            values = b.load(self._at(stored, index, self._stored, lanes), align=1)
            if scale:
                values = b.fmul(b.sitofp(values, like(values, FLOAT)), self._spread(scale, lanes))
            values = self._as(self._widen(b, values) if self._stored == SHORT else values, self._total)
            place = self._at(totals, index, self._total, lanes)
            b.store(b.fadd(b.load(place, align=1), values) if adds else values, place, align=1)

        self._each(count, read)

    def _write(self, stored: Any, totals: Any, count: Any, divides: bool, scale: Any) -> None:
        b = self.b

        def write(index: Any, lanes: int) -> None:
            values = self._quotients(totals, index, lanes, divides)
            if scale:
                values = self._steps(b.fdiv(values, self._spread(scale, lanes)))
            values = self._narrow(b, values) if self._stored == SHORT else values
            b.store(values, self._at(stored, index, self._stored, lanes), align=1)

        self._each(count, write)

    def _steps(self, ratios: Any) -> Any:
        """As bytes. A ratio is out of range, or NaN, only where the scale is tiny, zero or not finite."""
        b = self.b
        ratios = b.select(b.fcmp_ordered("ord", ratios, ratios), ratios, splat(ratios, 0.0))
        for relation, limit in (("<", splat(ratios, _MOST_STEPS)), (">", splat(ratios, -_MOST_STEPS))):
            ratios = b.select(b.fcmp_ordered(relation, ratios, limit), ratios, limit)
        return b.trunc(b.bitcast(b.fadd(ratios, splat(ratios, _WHOLE)), like(ratios, INT)), like(ratios, _BYTE))

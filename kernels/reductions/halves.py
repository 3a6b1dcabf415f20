"""Vector conversions between float32 and the 16-bit floats, rounding to nearest even."""

from typing import Any

from llvmlite import ir

SHORT, INT, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()


def like(vector: Any, element: Any) -> Any:
    return ir.VectorType(element, vector.type.count)


def splat(vector: Any, number: float) -> Any:
    return ir.Constant(vector.type, [number] * vector.type.count)


def _shift_rounding(b: Any, bits: Any, places: int) -> Any:
    odd = b.and_(b.lshr(bits, splat(bits, places)), splat(bits, 1))
    return b.lshr(b.add(b.add(bits, splat(bits, (1 << places - 1) - 1)), odd), splat(bits, places))


def conversions(element: str, has_instructions: bool) -> tuple[Any, Any]:
    """The functions that widen and that narrow a 16-bit type."""
    if element == "bfloat16":
        return widen_bfloat16, narrow_bfloat16
    return (widen_float16, narrow_float16) if has_instructions else (widen_float16_portably, narrow_float16_portably)


def widen_bfloat16(b: Any, shorts: Any) -> Any:
    bits = b.zext(shorts, like(shorts, INT))
    return b.bitcast(b.shl(bits, splat(bits, 16)), like(shorts, FLOAT))


def narrow_bfloat16(b: Any, floats: Any) -> Any:
    bits = b.bitcast(floats, like(floats, INT))
    quiet_nan = b.or_(b.lshr(bits, splat(bits, 16)), splat(bits, 0x40))
    rounded = b.select(b.fcmp_unordered("uno", floats, floats), quiet_nan, _shift_rounding(b, bits, 16))
    return b.trunc(rounded, like(floats, SHORT))


def widen_float16(b: Any, shorts: Any) -> Any:
    return b.fpext(b.bitcast(shorts, like(shorts, ir.HalfType())), like(shorts, FLOAT))


def narrow_float16(b: Any, floats: Any) -> Any:
    return b.bitcast(b.fptrunc(floats, like(floats, ir.HalfType())), like(floats, SHORT))


def widen_float16_portably(b: Any, shorts: Any) -> Any:
    """For processors that have no conversion instruction, where LLVM would call a missing library."""
    bits = b.zext(shorts, like(shorts, INT))
    magnitude = b.and_(bits, splat(bits, 0x7FFF))
    moved = b.shl(magnitude, splat(bits, 13))
    floats = b.bitcast(moved, like(bits, FLOAT))
    finite = b.bitcast(b.fmul(floats, splat(floats, 2.0**112)), bits.type)  # corrects the exponent's bias
    is_finite = b.icmp_unsigned("<", magnitude, splat(bits, 0x7C00))
    result = b.select(is_finite, finite, b.or_(moved, splat(bits, 0x7F800000)))
    return b.bitcast(b.or_(result, b.shl(b.xor(bits, magnitude), splat(bits, 16))), floats.type)


def narrow_float16_portably(b: Any, floats: Any) -> Any:
    bits = b.bitcast(floats, like(floats, INT))
    magnitude = b.and_(bits, splat(bits, 0x7FFFFFFF))
    result = _shift_rounding(b, b.sub(magnitude, splat(bits, 112 << 23)), 13)
    # Adding one half leaves exactly a subnormal's bits in the fraction, rounded by the processor.
    aligned = b.bitcast(b.fadd(b.bitcast(magnitude, floats.type), splat(floats, 0.5)), bits.type)
    for relation, bound, special in (
        ("<", 113 << 23, b.sub(aligned, splat(bits, 126 << 23))),
        (">=", 143 << 23, splat(bits, 0x7C00)),
        (">", 255 << 23, splat(bits, 0x7E00)),
    ):
        result = b.select(b.icmp_unsigned(relation, magnitude, splat(bits, bound)), special, result)
    sign = b.lshr(b.xor(bits, magnitude), splat(bits, 16))
    return b.trunc(b.or_(result, sign), like(floats, SHORT))

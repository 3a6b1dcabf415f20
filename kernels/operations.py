"""The reductions' operations, the element types that each applies to, and the kernel that serves each pair.

A new operation takes a row in `OPERATIONS`, and a rule in `reductions/combining.py`.
"""

import math
from typing import NamedTuple

INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
HALVES = ("float16", "bfloat16")  # these accumulate in float32
FLOATS = (*HALVES, "float32", "float64")
COMPLEXES = ("complex64", "complex128")
TYPES = ("bool", *INTEGERS, *FLOATS, *COMPLEXES)


class Operation(NamedTuple):
    """`identity` changes nothing when it is combined with an element. An infinity stands for an integer's extreme.

    A boolean is a byte, on which the operation is the one that `on_booleans` names. With none, it is refused.
    """

    types: tuple[str, ...]
    identity: float
    on_booleans: str = ""
    is_signed: bool = False  # signed and unsigned integers need different kernels


_REALS = (*INTEGERS, *FLOATS)
OPERATIONS = {
    "sum": Operation((*_REALS, *COMPLEXES), 0, "lor"),
    "prod": Operation((*_REALS, *COMPLEXES), 1, "land"),
    "min": Operation(_REALS, math.inf, "land", is_signed=True),
    "max": Operation(_REALS, -math.inf, "lor", is_signed=True),
    "avg": Operation((*FLOATS, *COMPLEXES), 0),
    "band": Operation(INTEGERS, -1, "land"),
    "bor": Operation(INTEGERS, 0, "lor"),
    "bxor": Operation(INTEGERS, 0, "bxor"),
    "land": Operation(INTEGERS, 1, "land"),
    "lor": Operation(INTEGERS, 0, "lor"),
    "lxor": Operation(INTEGERS, 0, "lxor"),
}
LOCATING = ("minloc", "maxloc")  # these reduce records of a value and an index
ALL_OPERATIONS = (*OPERATIONS, *LOCATING)

COPY_KERNEL = "reduce_uint8_bor"  # the reduction of one source is a copy


def operations_of(element: str) -> tuple[str, ...]:
    return tuple(
        name for name, each in OPERATIONS.items() if (each.on_booleans if element == "bool" else element in each.types)
    )


def kernel_for(element: str, operation: str) -> str:
    """The kernel's symbol. Pairs that do the same to the bits share one."""
    if element == "bool":
        element, operation = "uint8", OPERATIONS[operation].on_booleans
    elif element.startswith("int") and not OPERATIONS[operation].is_signed:
        element = f"u{element}"
    return f"reduce_{element}_{operation}"


COMPRESSIONS = ("bfloat16", "float16", "int8")


def conversion_for(verb: str, form: str, element: str) -> str:
    """The kernel that does "read" or "write" a form of numbers, in a sum of such elements."""
    return f"reduce_{verb}_{form}_{'float64' if element == 'float64' else 'float32'}"


CONVERSIONS = sorted(
    {
        conversion_for(verb, form, each)
        for verb in ("read", "write")
        for each in FLOATS
        for form in (each, *COMPRESSIONS)
    }
)
KERNELS = sorted({kernel_for(element, operation) for element in TYPES for operation in operations_of(element)})

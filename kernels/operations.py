"""Which operations each element type has, and the kernel that serves each pair."""

OPERATIONS = ("sum", "prod", "min", "max", "avg", "band", "bor", "bxor", "land", "lor", "lxor")
LOCATING = ("minloc", "maxloc")  # these fold records of a value and an index
ALL_OPERATIONS = (*OPERATIONS, *LOCATING)
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
HALVES = ("float16", "bfloat16")  # these accumulate in float32
FLOATS = (*HALVES, "float32", "float64")
COMPLEXES = ("complex64", "complex128")
TYPES = ("bool", *INTEGERS, *FLOATS, *COMPLEXES)

COPY_KERNEL = "fold_uint8_bor"  # a fold of one source is a copy

_BOOLEAN = {
    "sum": "lor", "max": "lor", "bor": "lor", "lor": "lor",
    "prod": "land", "min": "land", "band": "land", "land": "land",
    "bxor": "bxor", "lxor": "lxor",
}  # fmt: skip


def operations_of(element: str) -> tuple[str, ...]:
    if element in COMPLEXES:
        return ("sum", "prod", "avg")
    if element in FLOATS:
        return ("sum", "prod", "min", "max", "avg")
    return tuple(operation for operation in OPERATIONS if operation != "avg")


def kernel_for(element: str, operation: str) -> str:
    """The kernel's symbol. Pairs that do the same to the bits share one."""
    if element == "bool":
        element, operation = "uint8", _BOOLEAN[operation]
    elif element.startswith("int") and operation not in ("min", "max"):
        element = f"u{element}"
    return f"fold_{element}_{operation}"


KERNELS = sorted({kernel_for(element, operation) for element in TYPES for operation in operations_of(element)})

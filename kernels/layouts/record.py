"""C structures, written as annotations.

A field is a 64-bit integer, a double or another record.
An integer named after a record, or in the plural, is an address.
"""

import ctypes
from typing import TYPE_CHECKING, Any, dataclass_transform

_C_TYPES = {int: ctypes.c_int64, float: ctypes.c_double}


class _FieldsFromAnnotations(type(ctypes.Structure)):  # type: ignore[misc]
    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        if cls.__annotations__:
            cls._fields_ = [(name, _C_TYPES.get(kind, kind)) for name, kind in cls.__annotations__.items()]


if TYPE_CHECKING:

    @dataclass_transform()
    class Record(ctypes.Structure): ...

else:

    class Record(ctypes.Structure, metaclass=_FieldsFromAnnotations):
        """A C structure whose annotations are its fields. Fields that are not given start at zero."""


BUCKETS = 256  # of an index


class Listed(Record):
    """The start of every record that an index holds. An index is an array of chains, which only Python changes."""

    key: int
    next: int = 0


class Meaning(Record):
    """What an object or a handle stands for."""

    key: int
    next: int = 0
    value: int = 0
    size: int = 0  # of a type's items


def bucket_of(key: int) -> int:
    """Handles differ in their lowest bits, and addresses above those."""
    return (key ^ key >> 6 ^ key >> 14) & (BUCKETS - 1)

"""C structures, written as annotations.

Every field is a 64-bit integer. A field called after a record, or in the plural, is an address.
"""

import ctypes
from typing import TYPE_CHECKING, Any, dataclass_transform


class _FieldsFromAnnotations(type(ctypes.Structure)):  # type: ignore[misc]
    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        if cls.__annotations__:
            cls._fields_ = [(name, ctypes.c_int64) for name in cls.__annotations__]


if TYPE_CHECKING:

    @dataclass_transform()
    class Record(ctypes.Structure): ...

else:

    class Record(ctypes.Structure, metaclass=_FieldsFromAnnotations):
        """A C structure whose annotations are its fields. Fields that are not given start at zero."""

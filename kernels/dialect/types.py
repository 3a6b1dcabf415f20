"""The dialect's types. Each annotation stands for one C type, in records and in signatures alike."""

import collections.abc
import ctypes
import sys
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, TypeVar, Union, get_args, get_origin, overload

T = TypeVar("T")

CInt = Annotated[int, ctypes.c_int32]  # narrow integers are widened when they are read
UInt8 = Annotated[int, ctypes.c_uint8]
UInt16 = Annotated[int, ctypes.c_uint16]
Atomic = Annotated[int, "atomic"]  # a field that is loaded with acquire order, and stored with release order
Embedded = Annotated[T, "embedded"]  # a field that holds a record itself, and not a pointer to one


class Address(int):
    """A `char *`. It points to bytes of which nothing is known."""

    if TYPE_CHECKING:

        def __add__(self, offset: int) -> "Address": ...
        @overload
        def __sub__(self, other: "Address") -> int: ...  # type: ignore[overload-overlap]
        @overload
        def __sub__(self, other: int) -> "Address": ...
        def __sub__(self, other: int) -> int: ...


NULL = Address(0)


class Borrowed:
    """A Python object that something else keeps alive."""


class Owned(Borrowed):
    """A reference of its own to a Python object. It is released when its field is set or its function returns."""


class Raised(Owned, BaseException):
    """An `Owned` that is an exception. `except Raised` catches every one."""


PyText = Annotated[str, Borrowed]  # a Python string, as an f-string makes. A plain `str` is a C string


class Span(Generic[T]):
    """A pointer and a length. The checked build tests every index.

    `Span[R]` holds records side by side, and `Span[R | None]` holds pointers to them.
    """

    def __init__(self, item: Any, address: int, length: int) -> None:
        self._item, self.address, self._length = item, Address(address), length

    def __len__(self) -> int:
        return self._length

    def _at(self, index: int) -> Any:
        if not 0 <= index < self._length:
            raise IndexError(index)
        return self._item.from_address(self.address + index * ctypes.sizeof(self._item))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Span[T]": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            start, stop, _ = index.indices(self._length)
            return Span(self._item, self.address + start * ctypes.sizeof(self._item), stop - start)
        item = self._at(index)
        return item if isinstance(item, ctypes.Structure) else item.value

    def __setitem__(self, index: int, value: T) -> None:
        self._at(index).value = value

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(self._length))


class Form(Enum):
    """The families of C types."""

    VOID, INT, BOOL, FLOAT, ENUM, ADDRESS, TEXT = (auto() for _ in range(7))
    POINTER, EMBEDDED, SPAN, BORROWED, OWNED, FUNCTION = (auto() for _ in range(6))


class SpanStorage(ctypes.Structure):
    _fields_ = (("address", ctypes.c_int64), ("length", ctypes.c_int64))


class CType(NamedTuple):
    """`detail` is the enum, the record, a span's item, or a function's parameters and result."""

    form: Form
    storage: Any = ctypes.c_int64
    detail: Any = None
    is_optional: bool = False
    is_atomic: bool = False

    @property
    def record(self) -> Any:
        """A record that is defined further down its module is known by that module and its name."""
        return getattr(sys.modules[self.detail[0]], self.detail[1]) if type(self.detail) is tuple else self.detail


_PLAIN: dict[Any, CType] = {
    None: CType(Form.VOID),
    int: CType(Form.INT),
    bool: CType(Form.BOOL, ctypes.c_bool),
    float: CType(Form.FLOAT, ctypes.c_double),
    str: CType(Form.TEXT, ctypes.c_char_p),
    Address: CType(Form.ADDRESS),
    Atomic: CType(Form.INT, is_atomic=True),
    Borrowed: CType(Form.BORROWED),
    PyText: CType(Form.BORROWED),
    Owned: CType(Form.OWNED),
    Raised: CType(Form.OWNED),
}


def item_type(annotation: Any) -> CType:
    """The C type of a span's items."""
    item = c_type(annotation)
    return (
        CType(Form.EMBEDDED, item.detail, item.detail) if item.form is Form.POINTER and not item.is_optional else item
    )


@cache
def c_type(annotation: Any) -> CType:
    """The C type that an annotation stands for. A record's name stands for a pointer to it."""
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if isinstance(annotation, type) and issubclass(annotation, IntEnum):
        return CType(Form.ENUM, ctypes.c_int32, annotation)
    if isinstance(annotation, type) and issubclass(annotation, ctypes.Structure):
        return CType(Form.POINTER, detail=annotation)
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return CType(Form.EMBEDDED, parts[0], parts[0]) if parts[1] == "embedded" else CType(Form.INT, parts[1])
    if origin in (UnionType, Union) and parts[1:] == (NoneType,):
        return c_type(parts[0])._replace(is_optional=True)
    if origin is Span:
        return CType(Form.SPAN, SpanStorage, item_type(parts[0]))
    if origin is collections.abc.Callable:
        result = None if parts[1] is NoneType else parts[1]
        return CType(Form.FUNCTION, detail=(tuple(map(c_type, parts[0])), c_type(result)))
    raise TypeError(f"{annotation!r} stands for no C type")

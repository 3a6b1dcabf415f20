"""C structures, written as annotations. Python and the compiled code both read and write them."""

import ctypes
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from ringcoll.kernels.dialect.types import Address, Borrowed, CType, Form, Span, SpanStorage, c_type

_ALIGNMENT = 16


def python_object(reference: Borrowed | int | None) -> Any:
    """The object in a field, or at an address, for Python to use."""
    return ctypes.cast(reference, ctypes.py_object).value if isinstance(reference, int) else reference


def _accessor(field: Any, kind: CType) -> Any:
    """The attribute through which Python sees a field as its annotation says."""
    get, put = field.__get__, field.__set__
    match kind.form:
        case Form.ENUM:
            return property(lambda self: kind.detail(get(self)), put)
        case Form.POINTER:
            return property(
                lambda self: kind.record.from_address(get(self)) if get(self) else None,
                lambda self, value: put(self, 0 if value is None else ctypes.addressof(value)),
            )
        case Form.SPAN:
            return property(
                lambda self: Span(kind.detail.storage, get(self).address, get(self).length),
                lambda self, value: put(self, SpanStorage(value.address, len(value))),
            )
        case Form.BORROWED:
            return property(lambda self: python_object(get(self) or None), lambda self, value: put(self, id(value)))
        case Form.OWNED:
            return property(lambda self: python_object(get(self) or None))
    return field


class _FieldsFromAnnotations(type(ctypes.Structure)):  # type: ignore[misc]
    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        kinds = {
            name: CType(Form.POINTER, detail=(cls.__module__, annotation.removesuffix(" | None")), is_optional=True)
            if isinstance(annotation, str)
            else c_type(annotation)
            for name, annotation in cls.__annotations__.items()
        }
        if unheeded := [name for name in kinds if vars(cls).get(name)]:
            raise TypeError(f"{cls.__name__}.{unheeded[0]} has a default other than zero, at which every field starts")
        if kinds:
            cls._fields_ = [(name, kind.storage) for name, kind in kinds.items()]
            cls.c_fields = {name: (getattr(cls, name).offset, kind) for name, kind in kinds.items()}
            for name, kind in kinds.items():
                setattr(cls, name, _accessor(getattr(cls, name), kind))


if TYPE_CHECKING:

    class _Typed:
        c_fields: ClassVar[dict[str, tuple[int, CType]]]

    @dataclass_transform()
    class Record(_Typed):
        """To mypy it is no `ctypes.Structure`, which would have every attribute."""

        @classmethod
        def from_address(cls: type["R"], address: int) -> "R": ...
        @classmethod
        def from_buffer_copy(cls: type["R"], source: "R") -> "R": ...
        def __bytes__(self) -> bytes: ...

else:

    class Record(ctypes.Structure, metaclass=_FieldsFromAnnotations):
        """A C structure whose annotations are its fields. Fields that are not given start at zero.

        A pointer to a record that is not defined yet is written as a string, `"Name | None"`.
        Setting a field from Python keeps nothing alive. `pack` does.
        """


R = TypeVar("R", bound=Record)


def size_of(kind: Any) -> int:
    """The bytes of a record or of a ctypes type."""
    return ctypes.sizeof(kind)


def address_in_python(record: Any) -> Address:
    """The address of a record. Compiled code has `address_of` for that."""
    return Address(ctypes.addressof(record))


def span_of(array: Any) -> Span[Any]:
    """The memory of a ctypes array, or of a contiguous NumPy array, as the value for a field."""
    if isinstance(array, ctypes.Array):
        return Span(array._type_, ctypes.addressof(array), len(array))
    return Span(None, array.ctypes.data, array.size)


def joined(records: Iterable[Record]) -> bytes:
    """The content for a span of these records."""
    return b"".join(map(bytes, records))


def blank(kind: type[Record] | type[int], count: int) -> bytes:
    """The content for a span of zeros."""
    return bytes(count * size_of(ctypes.c_int64 if kind is int else kind))


def pack(kind: type[R], **fields: Any) -> R:
    """A record that keeps alive all that it is given. Bytes are copied behind it, and their field points there.

    A rank that shares its core returns to a cold TLB, so a record and its arrays should lie on few pages.
    """
    content, offsets = bytearray(size_of(kind)), {}
    for name, value in fields.items():
        if isinstance(value, bytes):
            content += bytes(-len(content) % _ALIGNMENT)
            offsets[name] = len(content)
            content += value
    record = kind.from_buffer(content)  # type: ignore[attr-defined]
    for name, value in fields.items():
        field = kind.c_fields[name][1]
        if name in offsets:
            address, size = ctypes.addressof(record) + offsets[name], len(value)
            value = Span(None, address, size // size_of(field.detail.storage)) if field.form is Form.SPAN else address
        elif field.form is Form.SPAN and not isinstance(value, Span):
            value = span_of(value)
        setattr(record, name, value)
    vars(record)["_kept"] = [value for name, value in fields.items() if name not in offsets]
    return record

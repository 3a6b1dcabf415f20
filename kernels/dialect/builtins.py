"""The dialect's generic functions. `build/operations.py` gives each its types and its code."""

from types import UnionType
from typing import Any

from ringcoll.kernels.dialect.records import R, Record
from ringcoll.kernels.dialect.types import Address, Borrowed, Owned, Span, T


def view(kind: type[R], address: Address) -> R:
    """The record at an address. With `rows`, this is the only cast that nothing checks."""


def rows(kind: type[T] | UnionType, address: Address, length: int) -> Span[T]:
    """The span at an address."""


def address_of(record: Record) -> Address:
    """Where a record starts."""


def on_stack(kind: type[R]) -> R:
    """A record of zeros, which lasts until the function returns."""


def rows_on_stack(kind: type[T], length: int) -> Span[T]:
    """A span of zeros of a constant length, which lasts until the function returns."""


def clear(record: Record) -> None:
    """Set every byte to zero. The references that it owns must have been released."""


def assign(target: R, source: R) -> None:
    """Copy a record that owns no references."""


def release_references(record: Record) -> None:
    """Set to None every `Owned` field of a record, and of the records that are embedded in it."""


def own(value: Borrowed) -> Owned:
    """A new reference."""


def adopt(value: Borrowed) -> Owned:
    """Take over a new reference that C has left in a `Borrowed` field."""


def call(function: Borrowed, *arguments: Any) -> Owned:
    """Call a Python object. Numbers, enums and strings are converted, a record gives its address, and null is None."""

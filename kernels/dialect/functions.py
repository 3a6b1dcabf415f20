"""The decorators that declare compiled functions and C's. They only take notes, which the build reads."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from ringcoll.kernels.dialect.records import R

F = TypeVar("F", bound=Callable[..., Any])

CHECKED = os.environ.get("RINGCOLL_DEBUG") == "1"  # whether this is the checked build


@dataclass(eq=False)
class Function:
    """A function that compiled code can call. Its annotations are its C signature."""

    source: Any
    has_body: bool = False
    may_raise: bool = False  # it needs the GIL, and so does its caller
    is_inlined: bool = False
    is_entry: bool = False
    emit: Callable[..., Any] | None = None

    @property
    def symbol(self) -> str:
        module = self.source.__module__.removeprefix("ringcoll.kernels.")
        return f"{module}.{self.source.__name__}" if self.has_body else self.source.__name__


@dataclass(frozen=True)
class Static:
    """The one record of its kind, which lies in the compiled code's own memory."""

    kind: Any


def compiled(source: F) -> F:
    """A function that needs no GIL. It cannot touch a Python object, and cannot raise."""
    return cast(F, Function(source, has_body=True))


def with_gil(source: F) -> F:
    """A function that is called with the GIL held. It fails as Python does, by raising."""
    return cast(F, Function(source, has_body=True, may_raise=True))


def inlined(function: F) -> F:
    """For a compiled function that every small call passes through."""
    cast(Function, function).is_inlined = True
    return function


def entry(function: F) -> F:
    """Export a compiled function under its own name, for C to call. If it raises, it returns null or -1."""
    cast(Function, function).is_entry = True
    return function


def c_function(declaration: F) -> F:
    """The C function of this name, whose result is taken as it is."""
    return cast(F, Function(declaration))


def python_api(declaration: F) -> F:
    """The function of this name in CPython. A result of null or -1 raises the exception that it has set.

    A parameter that is `Owned` is one whose reference it steals.
    """
    return cast(F, Function(declaration, may_raise=True))


def instruction(emit: Callable[..., Any]) -> Callable[[F], F]:
    """A function that is written in LLVM's instructions. `emit` takes an IR builder and the arguments."""

    def declare(declaration: F) -> F:
        return cast(F, Function(declaration, emit=emit))

    return declare


def static(kind: type[R]) -> R:
    """The one record of this kind. Python finds it with `cache.static_record`."""
    return cast(R, Static(kind))

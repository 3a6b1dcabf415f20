"""Marks the methods whose repeated calls run without Python. See `runtime/memos.py`."""

from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])
BUFFERS: dict[Callable[..., Any], tuple[str, ...]] = {}


def repeatable(*buffers: str) -> Callable[[Method], Method]:
    """`buffers` name up to two parameters that hold data, and that come before all others or are keyword-only.

    Where the method runs one plan on those arrays as they lie, it must have no other effect.
    """

    def mark(method: Method) -> Method:
        BUFFERS[method] = buffers
        return method

    return mark

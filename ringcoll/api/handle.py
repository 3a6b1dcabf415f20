"""What an asynchronous call returns."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, Self, TypeVar

Result = TypeVar("Result", covariant=True)


class Handle(Generic[Result]):
    """A call that runs in the background. Leave its arrays alone until it is complete.

    Compiled code makes these, and takes the place of `wait` and `is_completed`.
    """

    __slots__ = ("__dict__", "__weakref__", "_callbacks", "_error", "_owner", "_result", "_ticket")
    _owner: Any
    _callbacks: list[Callable[[Any], object]]

    def wait(self) -> Result:
        """Return the call's result, or raise its error. If the call is not over, this thread runs it."""
        raise TypeError("this handle belongs to no call; get one from a collective with async_op=True")

    def is_completed(self) -> bool:
        """Whether the call has ended, well or badly."""
        raise TypeError("this handle belongs to no call; get one from a collective with async_op=True")

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a handle stands for one pending call, and cannot be copied or pickled")

    def add_done_callback(self, function: Callable[[Self], object]) -> None:
        """Call `function(handle)` on completion: on the thread that completes the call, or now if that has passed."""
        self._callbacks = vars(self).setdefault("callbacks", [])
        self._callbacks.append(function)
        if self.is_completed():
            run_callbacks(self)
        else:
            self._owner._engine.background.hurry()


def run_callbacks(handle: Handle[Any]) -> None:
    """Two threads may get here at once, and each callback still runs once."""
    while True:
        try:
            function = handle._callbacks.pop(0)
        except IndexError:
            return
        try:
            function(handle)
        except Exception:
            import logging

            logging.getLogger("ringcoll").exception("a handle's callback raised")
        except BaseException:  # an interruption, which the other callbacks must outlive
            run_callbacks(handle)
            raise

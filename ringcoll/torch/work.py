"""What a call returns: PyTorch's handle to wait on, poll, or turn into a future."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ringcoll.errors import CollectiveTimeout
from ringcoll.torch.tensors import Unpack


class Work(dist.Work):
    """A call that has ended. Subclasses stand for those that may not have."""

    def __init__(self, tensors: Any, error: Exception | None = None) -> None:
        super().__init__()
        self._tensors, self._error = tensors, error

    def _block(self, seconds: float | None) -> None:
        """Return when the call has ended, well or badly."""

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._block(timeout.total_seconds() if timeout else None)  # PyTorch writes "no limit" as zero
        if self._error:
            raise self._error
        return True

    def result(self) -> Any:
        self.wait()
        return self._tensors

    def get_future(self) -> Any:
        # Only an error raised in `then` reaches C++ callers such as DDP; they take `set_exception` for a result.
        ended: Any = torch.futures.Future()
        future = ended.then(lambda _: self.result())

        def follow() -> None:
            self._block(None)
            ended.set_result(None)

        if self.is_completed():
            follow()
        else:  # on a thread of its own, as the future's callbacks may start collectives and wait for them
            threading.Thread(target=follow, name="ringcoll future", daemon=True).start()
        return future


class QueuedWork(Work):
    """Collectives on the communicator's worker thread, each a handle and what follows it."""

    def __init__(self, tensors: Any, queued: Sequence[tuple[Any, Unpack]]) -> None:
        super().__init__(tensors)
        self._ends = [threading.Event() for _ in queued]
        for (handle, unpack), end in zip(queued, self._ends):
            handle.add_done_callback(partial(self._finish, unpack, end))

    def _finish(self, unpack: Unpack, end: threading.Event, handle: Any) -> None:
        try:
            handle.wait()
            if unpack:
                unpack()
        except Exception as error:
            self._error = self._error or error
        finally:
            end.set()

    def _block(self, seconds: float | None) -> None:
        if not all(end.wait(seconds) for end in self._ends):
            raise CollectiveTimeout(f"wait() timed out after {seconds:g} s; the collective is still pending")

    def is_completed(self) -> bool:
        return all(end.is_set() for end in self._ends)

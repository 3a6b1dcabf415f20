"""Send and receive on Gloo, whose own thread moves them. Its errors get the name of the peer."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch import Tensor

from ringcoll.errors import CollectiveTimeout, PeerFailure, RingcollError
from ringcoll.torch.gloo_transport import ENDLESS, hang_up
from ringcoll.torch.tensors import Unpack, source_of, target_of
from ringcoll.torch.threads import run_aside
from ringcoll.torch.work import Work, message_name


class GlooMessage(Work):
    """Gloo's work can be waited for only once, and not polled. The first to ask starts that wait."""

    def __init__(self, owner: "GlooMessages", name: str, tensors: Sequence[Tensor], work: Any, unpack: Unpack) -> None:
        super().__init__(tensors)
        self._owner, self._name, self._work, self._unpack = owner, name, work, unpack
        self._claim, self._ended = threading.Lock(), threading.Event()

    def _follow(self, limit: timedelta = ENDLESS) -> None:
        self._owner.under_way.add(self._work)
        try:
            self._work.wait(limit)
            if self._unpack:
                self._unpack()
        except RuntimeError as error:
            if "Timed out" in str(error):
                self._error = CollectiveTimeout(f"{self._name} timed out after {limit.total_seconds():g} s")
            else:
                self._error = PeerFailure(f"{self._name} failed: {error}")
        finally:
            self._owner.under_way.discard(self._work)
            self._ended.set()

    def is_completed(self) -> bool:
        if self._claim.acquire(blocking=False):
            run_aside(self._follow)
        return self._ended.is_set()

    def _block(self, seconds: float | None) -> None:
        if not seconds and self._claim.acquire(blocking=False):
            self._follow(min(timedelta(seconds=min(self._owner.seconds, 1e9)), ENDLESS))
        elif not (self.is_completed() or self._ended.wait(limit := min(seconds or self._owner.seconds, 1e9))):
            raise CollectiveTimeout(f"wait() timed out after {limit:g} s; the {self._name} is still pending")

    def _source_rank(self) -> int:
        return self._work._source_rank()

    source_rank = _source_rank


class GlooMessages:
    def __init__(self, gloo: Any, seconds: float) -> None:
        self._gloo, self.seconds = gloo, seconds
        self.under_way: set[Any] = set()

    def send(self, tensors: Sequence[Tensor], peer: int, tag: int) -> Work:
        return self._start(message_name("send to", peer, tag), tensors, "send", [source_of(tensors)], peer, tag)

    def receive(self, tensors: Sequence[Tensor], peer: int | None, tag: int) -> Work:
        target, unpack = target_of(tensors)
        verb, where = ("recv_anysource", [tag]) if peer is None else ("recv", [peer, tag])
        return self._start(message_name("recv from", peer, tag), tensors, verb, [target], *where, unpack=unpack)

    def _start(self, name: str, tensors: Sequence[Tensor], verb: str, *arguments: Any, unpack: Unpack = None) -> Work:
        if self._gloo is None:
            raise RingcollError("the process group has been destroyed")
        try:
            return GlooMessage(self, name, tensors, getattr(self._gloo, verb)(*arguments), unpack)
        except RuntimeError as error:
            raise PeerFailure(f"{name} failed: {error}") from None

    def close(self) -> None:
        gloo, self._gloo = self._gloo, None
        if gloo:
            hang_up(gloo, self.under_way)

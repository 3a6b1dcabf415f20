"""The process group: PyTorch's methods, run on a communicator."""

import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import torch.distributed as dist
from torch import Tensor

from ringcoll.communicator import Communicator
from ringcoll.errors import RingcollError
from ringcoll.torch import invocations
from ringcoll.torch.invocations import Invocation, Tensors
from ringcoll.torch.point_to_point import Messages
from ringcoll.torch.work import QueuedWork, Work

_SUM = dist.AllreduceOptions()


def _unsupported(name: str) -> Any:
    def refuse(*_arguments: Any, **_options: Any) -> NoReturn:
        raise NotImplementedError(f"the ringcoll backend does not support {name}")

    return refuse


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise NotImplementedError(f"the ringcoll backend takes one tensor a rank, not {len(items)}")
    return items[0]


class RingcollGroup(dist.ProcessGroup):
    """Methods have PyTorch's names and argument order, with both spellings of those that it has renamed."""

    def __init__(self, communicator: Communicator, messages: Messages) -> None:
        super().__init__(communicator.rank, communicator.size)
        self.communicator, self.messages = communicator, messages
        self._rank, self._size = communicator.rank, communicator.size
        self._name = self._description = ""
        self._lock = threading.RLock()  # a future's callbacks may call from another thread

    def _run(self, opts: Any, result: Any, *todo: Invocation) -> Work:
        with self._lock:
            if getattr(opts, "asyncOp", True):
                try:
                    return self._queue(result, todo)
                except RingcollError as error:
                    return Work(result, error)
            for collective, arguments, unpack in todo:
                getattr(self.communicator, collective)(**arguments)
                if unpack:
                    unpack()
        return Work(result)

    def _queue(self, result: Any, todo: Sequence[Invocation]) -> Work:
        queued = [
            (getattr(self.communicator, collective)(**arguments, async_op=True), unpack)
            for collective, arguments, unpack in todo
        ]
        return QueuedWork(result, queued)

    def allreduce(self, tensors: Tensors, opts: Any = _SUM) -> Work:
        tensors = [tensors if isinstance(tensors, Tensor) else _only(tensors)]
        return self._run(opts, tensors, invocations.all_reduce(tensors, opts))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = _SUM) -> Work:
        by_type: dict[Any, list[Tensor]] = {}
        for tensor in tensors:
            by_type.setdefault(tensor.dtype, []).append(tensor)
        return self._run(opts, tensors, *(invocations.all_reduce(alike, opts) for alike in by_type.values()))

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        return self._run(opts, tensors, invocations.reduce([_only(tensors)], opts))

    def broadcast(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run(
            opts, tensors, invocations.broadcast(self._rank, [_only(tensors)], opts.rootRank if opts else 0)
        )

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        return self._run(opts, _only(outputs), invocations.all_gather(self._size, _only(outputs), _only(inputs)))

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        """`outputs[r][i]` receives rank r's `inputs[i]`."""
        pairs = zip(zip(*outputs, strict=True), inputs, strict=True)
        result = [tensor for of_rank in outputs for tensor in of_rank]
        return self._run(opts, result, *(invocations.all_gather(self._size, *pair) for pair in pairs))

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self._run(opts, [output], invocations.all_gather_single(self._size, output, tensor))

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._run(opts, outputs, *(invocations.all_gather_single(self._size, *pair) for pair in pairs))

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = _SUM) -> Work:
        return self._run(opts, outputs, invocations.reduce_scatter(self._size, _only(outputs), _only(inputs), opts))

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = _SUM) -> Work:
        return self._run(opts, [output], invocations.reduce_scatter_single(self._size, output, tensor, opts))

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = _SUM) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        return self._run(opts, outputs, *(invocations.reduce_scatter_single(self._size, *pair, opts) for pair in pairs))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._run(opts, outputs, invocations.all_to_all(self._size, outputs, inputs))

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int], opts: Any = None
    ) -> Work:
        return self._run(opts, [output], invocations.all_to_all_single(self._size, output, tensor, out_rows, rows))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        gathered = _only(outputs) if self._rank == opts.rootRank else []
        return self._run(
            opts, gathered, invocations.gather(self._rank, self._size, gathered, _only(inputs), opts.rootRank)
        )

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        parts = _only(inputs) if self._rank == opts.rootRank else []
        return self._run(
            opts, outputs, invocations.scatter(self._rank, self._size, _only(outputs), parts, opts.rootRank)
        )

    def barrier(self, opts: Any = None) -> Work:
        return self._run(opts, [], invocations.BARRIER)

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self.messages.send(tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self.messages.receive(tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.messages.receive(tensors, None, tag)

    def shutdown(self) -> None:
        try:
            self.communicator.close()
        finally:
            self.messages.close()

    abort = shutdown
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    monitored_barrier = _unsupported("monitored_barrier; barrier names the missing ranks when it times out")
    split_group = _unsupported("split_group; use new_group")
    merge_remote_group = _unsupported("merge_remote_group")
    set_timeout = _unsupported("set_timeout; pass timeout to init_process_group or new_group")
    _start_coalescing = _unsupported("_coalescing_manager with a device; leave the device out")

    # PyTorch's C++ asks for these, and would look for them in a backend object that a Python group lacks.
    def getBackendName(self) -> str:
        return "ringcoll"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

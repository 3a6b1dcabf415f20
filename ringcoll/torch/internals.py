"""All that ringcoll needs of PyTorch's private parts, each because no public hook does its job."""

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from types import FunctionType
from typing import Any

import torch
import torch.distributed as dist

from ringcoll.errors import RingcollError

TESTED = "2.13.0"

try:
    from torch._C import _current_graph_task_id, _len_torch_dispatch_stack
    from torch._C._autograd import _profiler_enabled
    from torch._C._distributed_c10d import AllgatherOptions as AllgatherOptions
    from torch._C._distributed_c10d import _resolve_process_group
    from torch._C._dynamo import eval_frame
    from torch.distributed import distributed_c10d

    _SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    _rendezvous, _monitored_barrier = distributed_c10d.rendezvous, distributed_c10d.monitored_barrier
    _register_backend = dist.ProcessGroup._register_backend
except (ImportError, AttributeError) as error:
    raise RingcollError(
        f"ringcoll.torch is tested on PyTorch {TESTED}, and {torch.__version__} lacks a part that it needs: {error}"
    ) from None

group_named: Callable[[str], dist.ProcessGroup] = _resolve_process_group
dispatch_modes: Callable[[], int] = _len_torch_dispatch_stack
is_profiled: Callable[[], bool] = _profiler_enabled


def is_in_backward_pass() -> bool:
    return _current_graph_task_id() != -1


def never_compile(kind: type) -> None:
    """Keep `torch.compile` out of a class's methods, which C++ calls from inside compiled programs.

    `torch.compiler.disable` would do, but it imports the compiler on every rank and wraps every call.
    """
    for method in vars(kind).values():
        if isinstance(method, FunctionType):
            eval_frame.set_code_exec_strategy(method.__code__, _SKIP)


def claim_cpu(group: dist.ProcessGroup, gloo: Any = None) -> None:
    """Checkpoints ask a group for its devices. C++ runs what it finds no Python method for on its Gloo backend."""
    kinds = dist.ProcessGroup.BackendType
    _register_backend(group, torch.device("cpu"), kinds.GLOO if gloo else kinds.CUSTOM, gloo)
    if gloo:
        group._set_default_backend(kinds.GLOO)


def intercept_rendezvous(backend: str, own: Callable[..., Iterator[Any]]) -> None:
    """`own` gets PyTorch's function before its arguments. A handler for `env://` is not told its backend."""

    @wraps(_rendezvous)
    def rendezvous(*arguments: Any, **options: Any) -> Iterator[Any]:
        if backend in str(sys._getframe(1).f_locals.get("backend")):
            return own(_rendezvous, *arguments, **options)
        return _rendezvous(*arguments, **options)

    distributed_c10d.rendezvous = rendezvous


def allow_monitored_barrier(backend: str) -> None:
    """PyTorch's function refuses every backend but Gloo, by name."""

    @wraps(_monitored_barrier)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        own = dist.group.WORLD if group is None else group
        if not (isinstance(own, dist.ProcessGroup) and own.name() == backend):
            return _monitored_barrier(group, timeout, wait_all_ranks)
        return own.monitored_barrier(timeout, wait_all_ranks)

    distributed_c10d.monitored_barrier = dist.monitored_barrier = monitored_barrier

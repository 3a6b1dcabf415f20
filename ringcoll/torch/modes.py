"""Shows a call to dispatch modes, such as `CommDebugMode` and `FakeTensorMode`.

They see operators, and a process group in Python dispatches none. So under a mode, the call is first made on a
stand-in group of PyTorch's own class. A mode may answer it. If it comes through to the CPU, the real group runs it.
"""

import threading
import warnings
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist

_OPERATORS = (
    "allreduce_", "allreduce_coalesced_", "reduce_", "broadcast_", "allgather_", "allgather_coalesced_",
    "_allgather_base_", "allgather_into_tensor_coalesced_", "reduce_scatter_", "_reduce_scatter_base_",
    "reduce_scatter_tensor_coalesced_", "alltoall_", "alltoall_base_", "gather_", "scatter_", "barrier", "send",
    "recv_", "recv_any_source_",
)  # fmt: skip
_showing = threading.local()


def _kernel(usual: Any, returns_tensors: bool, keys: Any, *arguments: Any, **keywords: Any) -> Any:
    if not getattr(_showing, "is_on", False):
        return usual.call_boxed(keys, *arguments, **keywords)
    _showing.is_on, work = False, dist.Work().boxed()
    return (arguments[0], work) if returns_tensors else work


@cache
def _library() -> Any:
    """Made at the first need, as other backends' calls then pass through Python too."""
    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        for name in _OPERATORS:
            operator = getattr(torch.ops.c10d, name).default
            kernel = partial(_kernel, torch.library.get_kernel(operator, "CPU"), len(operator._schema.returns) > 1)
            library.impl(name, kernel, "CPU", with_keyset=True)
    return library


def show(stand_in: dist.ProcessGroup, method: str, arguments: tuple[Any, ...]) -> dist.Work | None:
    """Returns a mode's answer, or None if the call is to be run."""
    _library()
    _showing.is_on = True
    try:
        work = getattr(stand_in, method)(*arguments)
        return work if _showing.is_on else None
    finally:
        _showing.is_on = False

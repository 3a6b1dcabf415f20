"""A process group's methods take a record of options, or in their short forms a root, an operation and a timeout."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch.distributed as dist

NO_TIMEOUT = dist.AllreduceOptions().timeout
_FIELDS = {"root": "rootRank", "op": "reduceOp", "timeout": "timeout"}


def options_of(kind: type, names: list[str], first: Any, rest: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """`names` are the short form's parameters before its timeout. `first` is the record, or the first of those."""
    if isinstance(first, kind):
        return first
    options, names = kind(), [*names, "timeout"]
    if len(rest) >= len(names) or not named.keys() <= set(names):
        raise TypeError(f"after the tensors, pass {kind.__name__}, or {', '.join(names)}")
    for name, value in (dict(zip(names, (first, *rest))) | dict(named)).items():
        if value is not None:
            setattr(options, _FIELDS[name], value)
    return options

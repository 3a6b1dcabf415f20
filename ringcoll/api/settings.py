"""A communicator's settings, from its arguments and the RINGCOLL_ variables."""

import math
import os
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ringcoll.algorithms.catalogue import ALGORITHMS
from ringcoll.kernels.operations import COMPRESSIONS
from ringcoll.schedule.compression import EXACT
from ringcoll.text.textfiles import require_writable
from ringcoll.topology import Topology
from ringcoll.topology.loading import Source, name_of

DEFAULT_TIMEOUT = 600.0


class Settings(NamedTuple):
    """All ranks must have the same, apart from `timeout`, `shares_arrays` and the paths `trace` and `tuning`."""

    topology: Source
    emulate: float  # the least slowing of the clock, or 0 for real time
    transport: str
    algorithm: str
    timeout: float
    trace: str
    tuning: str
    reproducible: bool = False
    shares_arrays: bool = True
    compress: str = EXACT

    @property
    def shared(self) -> bool:
        return self.transport != "mpi"


def _variable(name: str, default: str) -> str:
    return os.environ.get(f"RINGCOLL_{name}", "").strip() or default


def _choice(name: str, choices: list[str], default: str = "auto") -> str:
    value = _variable(name, default).lower()
    if value not in (default, *choices):
        raise ValueError(f"RINGCOLL_{name} is {value!r}; use one of {default}, {', '.join(choices)}")
    return value


def _switch(name: str, default: str = "0") -> bool:
    value = _variable(name, default).lower()
    if value not in ("0", "1", "false", "true", "no", "yes", "off", "on"):
        raise ValueError(f"RINGCOLL_{name} is {value!r}; use 1 or 0")
    return value in ("1", "true", "yes", "on")


def timeout_from_environment(default: float) -> float:
    text = _variable("TIMEOUT", str(default))
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"RINGCOLL_TIMEOUT is {text!r}; give seconds above zero, such as 600")
    return seconds


def read_settings(topology: Any, emulate: float, timeout: Any, reproducible: bool | None = None) -> Settings:
    """An argument wins over its variable, unless it is left at its default."""
    if topology is None:
        topology = _variable("TOPOLOGY", "host")
    topology = topology if isinstance(topology, Topology) else name_of(topology)
    if timeout is DEFAULT_TIMEOUT:
        timeout = timeout_from_environment(DEFAULT_TIMEOUT)
    if not isinstance(timeout, Real):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if not float(timeout) > 0:
        raise ValueError(f"timeout must be above zero, not {timeout}")
    if emulate and not (isinstance(emulate, Real | np.bool_) and 1 <= emulate <= 1e9):
        raise ValueError(f"emulate must be True, False or a time scale from 1 to 1e9, not {emulate!r}")
    transport, algorithm = _choice("TRANSPORT", ["mpi"]), _choice("ALGORITHM", list(ALGORITHMS))
    trace = _variable("TRACE", "")
    if trace:
        require_writable(trace)
    tuning = _variable("TUNING", "")
    reproducible = _switch("REPRODUCIBLE") if reproducible is None else bool(reproducible)
    scale, shares = float(emulate or 0), _switch("SHARE_ARRAYS", "1")
    compress = _choice("COMPRESS", list(COMPRESSIONS), EXACT)
    if reproducible and compress != EXACT:
        raise ValueError(
            f"RINGCOLL_COMPRESS={compress} rounds the sums, so they cannot be reproducible; drop one of them"
        )
    return Settings(
        topology, scale, transport, algorithm, float(timeout), trace, tuning, reproducible, shares, compress
    )

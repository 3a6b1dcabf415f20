"""A communicator's settings, from its arguments and the RINGCOLL_ variables."""

import math
import os
from numbers import Real
from typing import Any, NamedTuple

from ringcoll.algorithms.catalogue import ALGORITHMS
from ringcoll.errors import TopologyError
from ringcoll.runtime.team import Team
from ringcoll.selection.tuning import Tuning, read_tuning
from ringcoll.textfiles import require_writable
from ringcoll.topology import Topology
from ringcoll.topology.mapper import load_topology

DEFAULT_TIMEOUT = 600.0


class Settings(NamedTuple):
    """All ranks must have the same, apart from `timeout` and the paths `trace` and `tuning`."""

    topology: str
    emulate: bool
    transport: str
    algorithm: str
    timeout: float
    trace: str
    tuning: str

    @property
    def shared(self) -> bool:
        return self.transport != "mpi"


def _variable(name: str, default: str) -> str:
    return os.environ.get(f"RINGCOLL_{name}", "").strip() or default


def _choice(name: str, choices: list[str]) -> str:
    value = _variable(name, "auto").lower()
    if value not in ("auto", *choices):
        raise ValueError(f"RINGCOLL_{name} is {value!r}; use one of auto, {', '.join(choices)}")
    return value


def timeout_from_environment(default: float) -> float:
    text = _variable("TIMEOUT", str(default))
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"RINGCOLL_TIMEOUT is {text!r}; give seconds above zero, such as 600")
    return seconds


def read_settings(topology: Any, emulate: bool, timeout: Any) -> Settings:
    """An argument wins over its variable, unless it is left at its default."""
    if topology is None:
        topology = _variable("TOPOLOGY", "host")
    if not isinstance(topology, str | os.PathLike):
        raise TypeError(f"topology must be a spec such as 'hbd:4x4' or a path, not {type(topology).__name__}")
    if timeout is DEFAULT_TIMEOUT:
        timeout = timeout_from_environment(DEFAULT_TIMEOUT)
    if not isinstance(timeout, Real):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if not float(timeout) > 0:
        raise ValueError(f"timeout must be above zero, not {timeout}")
    transport, algorithm = _choice("TRANSPORT", ["mpi"]), _choice("ALGORITHM", list(ALGORITHMS))
    trace = _variable("TRACE", "")
    if trace:
        require_writable(trace)
    return Settings(
        os.fspath(topology), bool(emulate), transport, algorithm, float(timeout), trace, _variable("TUNING", "")
    )


def agreed_topology(team: Team, settings: Settings) -> Topology:
    """Collective. If any rank has a bad or a different setting, all raise."""
    topology, problem = None, None
    try:
        topology = load_topology(settings.topology, team.hosts)
    except TopologyError as error:
        problem = error
    # Each rank reads a topology file itself, and two hosts may have different files at one path.
    shape = hash((topology.links, topology.domains, topology.ring)) if topology else 0
    views = team.share((settings, problem, shape))
    for field in ("topology", "emulate", "transport", "algorithm"):
        values = {rank: getattr(theirs, field) for rank, (theirs, *_) in enumerate(views)}
        if len(set(values.values())) > 1:
            raise team.disagreement("Communicator()", field, values)
    for _, problem, _ in views:
        if problem:
            raise problem
    if len({view[2] for view in views}) > 1:
        contents = {rank: f"contents {view[2] & 0xFFFFFF:06x}" for rank, view in enumerate(views)}
        raise team.disagreement("Communicator()", f"topology {settings.topology}", contents)
    assert topology
    return topology


def agreed_tuning(team: Team, settings: Settings) -> Tuning | None:
    """Collective. Ranks with different tables would choose different schedules, so all raise."""
    tuning: Tuning | ValueError | None = None
    try:
        tuning = read_tuning(settings.tuning) if settings.tuning else None
    except ValueError as error:
        tuning = error
    views = team.share(tuning)
    for view in views:
        if isinstance(view, ValueError):
            raise view
    variants = list(dict.fromkeys(filter(None, views)))
    if len(set(views)) > 1:
        values = {rank: f"table {variants.index(view) + 1}" if view else "none" for rank, view in enumerate(views)}
        raise team.disagreement("Communicator()", "the tuning table in RINGCOLL_TUNING", values)
    return views[0]

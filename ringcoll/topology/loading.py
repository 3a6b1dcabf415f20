"""From a spec or a file to the fabric that a job's ranks run on."""

import os
from collections.abc import Sequence
from pathlib import Path

from ringcoll.errors import TopologyError
from ringcoll.topology.graph import Topology
from ringcoll.topology.mapper import place, restrict
from ringcoll.topology.specs import is_spec, parse_spec

Source = str | os.PathLike[str] | Topology  # what `topology=` takes


def name_of(source: Source) -> str:
    if not isinstance(source, str | os.PathLike | Topology):
        raise TypeError(f"topology must be a spec such as 'hbd:4x4' or a path, not {type(source).__name__}")
    return source.spec if isinstance(source, Topology) else os.fspath(source)


def load_topology(spec_or_path: Source, hosts: Sequence[str] | None = None) -> Topology:
    """The fabric of a spec or TOML file. If `hosts[r]` is rank r's host, node r is the device chosen for rank r."""
    text = name_of(spec_or_path)
    if isinstance(spec_or_path, Topology):
        topology = spec_or_path
    elif is_spec(text):
        topology = parse_spec(text, hosts)
    else:
        from ringcoll.topology.files import read_topology

        topology = read_topology(Path(text))
    if hosts is None:
        return topology
    if topology.size != len(hosts):
        raise TopologyError(
            f"topology {text!r} has {topology.size} ranks, but {len(hosts)} are running; "
            f"start {topology.size}, or name a fabric of {len(hosts)}"
        )
    return restrict(topology, place(topology, hosts))

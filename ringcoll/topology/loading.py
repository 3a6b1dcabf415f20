"""From a spec or a file to the fabric that a job's ranks run on."""

from collections.abc import Sequence
from pathlib import Path

from ringcoll.errors import TopologyError
from ringcoll.topology.graph import Topology
from ringcoll.topology.mapper import place, restrict
from ringcoll.topology.specs import is_spec, parse_spec


def load_topology(text: str, hosts: Sequence[str] | None = None) -> Topology:
    """The fabric of a spec or TOML file. If `hosts[r]` is rank r's host, node r is the device chosen for rank r."""
    if is_spec(text):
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

"""Lights a new ring round the devices that have failed."""

from dataclasses import replace

from ringcoll.errors import TopologyError
from ringcoll.topology.graph import Topology
from ringcoll.topology.optical.khop import khop


def relight(topology: Topology, failed: set[int]) -> tuple[Topology, list[int]]:
    """The fabric of the devices that are left, and the node in it of each surviving rank."""
    optical = topology.optical
    assert optical
    devices = sorted(device for node, device in enumerate(optical.devices) if node not in failed)
    try:
        relit = khop(topology.spec, replace(optical, devices=tuple(devices), binary=False))
    except ValueError as error:
        raise TopologyError(f"topology {topology.spec!r} without ranks {sorted(failed)}: {error}") from None
    label = {device: node for node, device in enumerate(devices)}
    return relit, [label[optical.devices[rank]] for rank in range(topology.size) if rank not in failed]

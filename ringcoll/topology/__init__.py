"""Fabrics, and the placement of ranks on them."""

from ringcoll.topology.graph import Topology

__all__ = ["Topology"]

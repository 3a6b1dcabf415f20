"""Where an optical domain's nodes stand."""

from dataclasses import dataclass

DEFAULT_RACK_NODES = 4
DEFAULT_AGGREGATION_RACKS = 64


@dataclass(frozen=True)
class Racks:
    """The line is folded into sub-lines that each pass once through all the racks, one node a rack."""

    nodes: int
    rack_nodes: int = DEFAULT_RACK_NODES
    aggregation_racks: int = DEFAULT_AGGREGATION_RACKS

    @property
    def count(self) -> int:
        return -(-self.nodes // self.rack_nodes)

    @property
    def starts(self) -> range:
        """The first node of each sub-line."""
        return range(0, self.nodes, self.count)

    def rack(self, node: int) -> int:
        return node % self.count

    def aggregation(self, node: int) -> int:
        return self.rack(node) // self.aggregation_racks

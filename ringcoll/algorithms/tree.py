"""The double binary tree: each tree carries half the data, and a leaf of one is inside the other.

Gather and scatter use a binomial tree, in which the blocks of a subtree are neighbours.
"""

from ringcoll.schedule import Group, Peer, Program, Span, join

PIPELINED = {"all_reduce", "broadcast", "reduce"}


def _family(node: int, size: int) -> tuple[int | None, list[int]]:
    """The parent and children of a node in the in-order binary tree on 1..size. Odd nodes are leaves."""

    def top(low: int, high: int) -> int:
        return low - 1 + (1 << (high - low + 1).bit_length() - 1)

    parent, low, high = None, 1, size
    while (middle := top(low, high)) != node:
        parent = middle
        low, high = (low, middle - 1) if node < middle else (middle + 1, high)
    return parent, [top(a, b) for a, b in ((low, node - 1), (node + 1, high)) if a <= b]


def _neighbours(group: Group, shift: int) -> tuple[list[Peer], list[Peer]]:
    """This member's parent, if any, and children, in the tree that is rotated by `shift`."""
    parent, children = _family((group.index - shift) % group.size + 1, group.size)
    above = [] if parent is None else [group.peer(parent - 1 + shift)]
    return above, [group.peer(child - 1 + shift) for child in children]


def all_reduce(program: Program, group: Group, data: Span) -> None:
    """Reduce up each tree and broadcast down it. The four flows are lanes, so their slices overlap."""
    for shift, half in enumerate(data.split(2)):
        parent, children = _neighbours(group.on_channel(group.channel + shift), shift)
        program.lane().step(reads=[*children, half], writes=parent or [half, *children])
        if parent:
            program.lane().step(reads=parent, writes=[half, *children])


def _rooted_neighbours(group: Group) -> tuple[list[Peer], list[Peer]]:
    """This member's parent, if any, and children, in one binary tree below the root."""
    node = (group.index - group.root) % group.size
    children = [group.peer(group.root + child) for child in (2 * node + 1, 2 * node + 2) if child < group.size]
    return [group.peer(group.root + (node - 1) // 2)] if node else [], children


def broadcast(program: Program, group: Group, data: Span) -> None:
    parent, children = _rooted_neighbours(group)
    program.step(reads=parent or [data], writes=[data, *children] if parent else children)


def reduce(program: Program, group: Group, data: Span) -> None:
    parent, children = _rooted_neighbours(group)
    program.step(reads=[*children, data], writes=parent or [data])


def _binomial(group: Group, data: Span) -> tuple[list[tuple[Peer, Span]], list[tuple[Peer, Span]]]:
    """This member's parent, if any, and its children from the nearest, each with the blocks that pass between them.

    Nodes count from the root. The subtree of node k starts at k, and has as many nodes as k's lowest set bit is worth.
    """
    n, root, block = group.size, group.root, data.split(group.size)
    node = (group.index - root) % n

    def subtree(top: int) -> Span:
        return join(block[root + below] for below in range(top, min(top + (top & -top), n)))

    reach = min(node & -node or n, n - node)
    children = [node + (1 << bit) for bit in range((reach - 1).bit_length())]
    parent = [(group.peer(root + node - (node & -node)), subtree(node))] if node else []
    return parent, [(group.peer(root + child), subtree(child)) for child in children]


def gather(program: Program, group: Group, data: Span) -> None:
    """Each member sends its whole subtree's blocks in one message, so the root receives only log N."""
    parent, children = _binomial(group, data)
    for child, blocks in children:
        program.step(reads=[child], writes=[blocks])
    for peer, blocks in parent:
        program.step(reads=[blocks], writes=[peer])


def scatter(program: Program, group: Group, data: Span) -> None:
    """The gather, backwards. The largest subtree is served first, as it has the most left to do."""
    parent, children = _binomial(group, data)
    for peer, blocks in parent:
        program.step(reads=[peer], writes=[blocks])
    for child, blocks in reversed(children):
        program.step(reads=[blocks], writes=[child])

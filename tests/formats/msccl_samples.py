"""Small MSCCL files, for the features that the public ones lack.

A step is written `type source target count dependency`, as in `rrc i0 o0 2 1.0`.
"""


def xml(coll, size, chunks, blocks, in_place=False):
    """`blocks(rank)` gives each thread block's peers to send to and receive from, and then its steps."""
    lines = [f'<algo name="sample" ngpus="{size}" nchunksperloop="{chunks}" coll="{coll}" inplace="{in_place:d}">']
    for rank in range(size):
        lines.append(f'  <gpu id="{rank}" s_chunks="16">')
        for block, (send, recv, *steps) in enumerate(blocks(rank)):
            lines.append(f'    <tb id="{block}" send="{send}" recv="{recv}" chan="0">')
            lines += [_step(number, *step.split()) for number, step in enumerate(steps)]
            lines.append("    </tb>")
        lines.append("  </gpu>")
    return "\n".join([*lines, "</algo>\n"])


def _step(number, kind, source="i-1", target="o-1", count=1, dependency="-1.-1"):
    block, step = dependency.split(".")
    return (
        f'      <step s="{number}" type="{kind}" srcbuf="{source[0]}" srcoff="{source[1:]}" dstbuf="{target[0]}" '
        f'dstoff="{target[1:]}" cnt="{count}" depid="{block}" deps="{step}"/>'
    )


def _others(r):
    return [peer for peer in range(4) if peer != r]


def _ring(r, *steps):
    return [((r + 1) % 4, (r - 1) % 4, *steps)]


def ring_all_reduce(r):
    kinds = ["s", "rrs", "rrs", "rrcs", "rcs", "rcs", "r"]
    return _ring(r, *(f"{kind} i{(r - hop) % 4 * 2} o{(r - hop) % 4 * 2} 2" for hop, kind in enumerate(kinds)))


def ring_reduce_scatter(r):
    return _ring(r, *(f"{kind} i{(r - hop) % 4 * 2} o0 2" for hop, kind in enumerate(["s", "rrs", "rrs", "rrc"], 1)))


def one_step(r):
    """Every rank adds the others' inputs to its own, so that no two group the sum alike."""
    swaps = [(peer, peer, "s i0 s0 2", f"r i0 s{2 * peer} 2") for peer in _others(r)]
    waits = [f"nop i-1 o-1 0 {block}.1" for block in range(3)]
    return [*swaps, (-1, -1, *waits, *(f"re s{2 * peer} i0 2" for peer in _others(r)))]


def mixed_order(r):
    """Rank 1's second receive comes first in the sum of chunk 0, which includes rank 0, and last in that of chunk 1."""
    return [
        [(3, 1, "s i0", "r i0 i0 2"), (1, -1, "s i1")],
        [(0, 0, "rrc i1 i1", "s i0 i0 2 1.0"), (3, 3, "rrc i0 i0 2 0.0", "s i0 i0 2"), (2, -1, "s i0 i0 2 1.0")],
        [(3, 1, "s i0 i0 2", "r i0 i0 2")],
        [(-1, 0, "rrc i0 i0"), (-1, 2, "rrc i0 i0 2 0.0"), (1, 1, "s i0 i0 2 1.0", "r i0 i0 2")],
    ][r]


def late_send(r):
    """The lower rank of each pair fills a block of its output before it sends that block of its input."""
    swaps = [(p, p, *[f"s i{p} o{r}", f"r i{r} o{p}"][:: 1 if r > p else -1]) for p in _others(r)]
    return [*swaps, (-1, -1, f"cpy i{r} s0", f"cpy s0 o{r}")]


def doubling(r):
    """In place, the second message joins an input to a received chunk."""
    near, far = r ^ 1, r ^ 2
    return [
        (near, near, f"cpy i0 o{r}", "s i0", f"r i0 o{near}"),
        (far, far, f"s o{r & 2} o0 2 0.2", f"r o0 o{far & 2} 2"),
    ]


def broadcast_from_2(r):
    return _ring(r, *{2: ["s i0 o0 2", "cpy i0 o0 2"], 1: ["r i0 o0 2"]}.get(r, ["rcs i0 o0 2"]))


def reduce_to_2(r):
    return _ring(r, {3: "s i0 o0 2", 2: "rrc i0 o0 2"}.get(r, "rrs i0 o0 2"))


SAMPLES = {
    "ring": xml("allreduce", 4, 8, ring_all_reduce),
    "ring_in_place": xml("allreduce", 4, 8, ring_all_reduce, in_place=True),
    "reduce_scatter": xml("reduce_scatter", 4, 8, ring_reduce_scatter),
    "reduce_scatter_in_place": xml("reducescatter", 4, 8, ring_reduce_scatter, in_place=True),
    "one_step": xml("allreduce", 4, 2, one_step, in_place=True),
    "mixed_order": xml("allreduce", 4, 2, mixed_order, in_place=True),
    "late_send": xml("alltoall", 4, 4, late_send),
    "doubling": xml("allgather", 4, 4, doubling),
    "doubling_in_place": xml("allgather", 4, 4, doubling, in_place=True),
    "broadcast": xml("broadcast", 4, 2, broadcast_from_2),
    "reduce": xml("reduce", 4, 2, reduce_to_2),
}

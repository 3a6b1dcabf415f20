"""Checks an MSCCL file's attributes, and turns its steps into instructions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ringcoll.formats.limits import MAX_CHUNKS, MAX_RANKS, MAX_STEPS, MAX_TOUCHES, check_limit, printable
from ringcoll.formats.msccl.elements import Element, read_elements
from ringcoll.formats.msccl.instructions import Algo, Instruction, Location
from ringcoll.schedule import Peer
from ringcoll.schedule.collectives import COLLECTIVES


class _Kind(NamedTuple):
    receives: bool = False
    reads: tuple[str, ...] = ()
    stores: bool = False
    sends: bool = False


_KINDS = {
    "s": _Kind(reads=("src",), sends=True),
    "r": _Kind(receives=True, stores=True),
    "rcs": _Kind(receives=True, stores=True, sends=True),
    "rrs": _Kind(receives=True, reads=("src",), sends=True),
    "rrc": _Kind(receives=True, reads=("src",), stores=True),
    "rrcs": _Kind(receives=True, reads=("src",), stores=True, sends=True),
    "cpy": _Kind(reads=("src",), stores=True),
    "re": _Kind(reads=("src", "dst"), stores=True),
    "nop": _Kind(),
}
_TRANSLATED = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "reduce")
_COLLECTIVES = {spelling: name for name in _TRANSLATED for spelling in (name.replace("_", ""), name)}
_ONE_BLOCK = {("all_gather", "i"), ("reduce_scatter", "o")}  # these buffers hold only the rank's own block


def parse(path: str, text: str) -> Algo:
    top = read_elements(path, text)
    collective = _COLLECTIVES[top.choice("coll", _COLLECTIVES)]
    size, chunks = top.integer("ngpus", 1, MAX_RANKS), top.integer("nchunksperloop", 1, MAX_CHUNKS)
    if COLLECTIVES[collective].blocked and chunks % size:
        raise top.error(f"nchunksperloop={chunks} does not divide into a block for each of {size} ranks")
    gpus = _by_number(top, "id", size - 1)
    if len(gpus) < size:
        raise top.error(f"ngpus is {size}, but there is no <gpu> with id {min(set(range(size)) - set(gpus))}")
    name = printable(top.attributes.get("name") or Path(path).stem)
    algo = Algo(path, name, collective, size, chunks, 0, bool(top.integer("inplace", 0, 1, default=0)), [])
    touches = size * chunks
    for rank, gpu in gpus.items():
        for instruction in _instructions(algo, rank, gpu):
            algo.instructions.append(instruction)
            touches += 2 * instruction.count
            check_limit(path, touches, MAX_TOUCHES, "chunks read and written")
    if COLLECTIVES[collective].rooted:
        return replace(algo, root=top.integer("root", 0, size - 1, default=_likely_root(algo)))
    return algo


def _likely_root(algo: Algo) -> int:
    """The root of a broadcast need not receive, and that of a reduce need not send."""
    reduces = COLLECTIVES[algo.collective].reduces
    others = {step.rank for step in algo.instructions if (step.sends if reduces else step.receives)}
    return min(set(range(algo.size)) - others, default=0)


def _by_number(parent: Element, key: str, most: int) -> dict[int, Element]:
    found: dict[int, Element] = {}
    for child in parent.children:
        number = child.integer(key, 0, most)
        if number in found:
            raise child.error(f'<{child.tag} {key}="{number}"> is already on line {found[number].line}')
        found[number] = child
    return dict(sorted(found.items()))


def _instructions(algo: Algo, rank: int, gpu: Element) -> Iterator[Instruction]:
    for block, tb in _by_number(gpu, "id", MAX_STEPS - 1).items():
        for number, step in _by_number(tb, "s", MAX_STEPS).items():
            kind = _KINDS[step.choice("type", _KINDS)]
            count = step.integer("cnt", 1, algo.chunks, default=1) if any(kind) else 0
            reads = tuple(_locations(algo, rank, gpu, step, side, count) for side in kind.reads)
            writes = _locations(algo, rank, gpu, step, "dst", count) if kind.stores else ()
            if kind is _KINDS["cpy"] and reads == (writes,):  # in place, a copy from i to o does nothing
                reads, writes = (), ()
            receives = _peer(algo, rank, tb, step, "recv") if kind.receives else None
            sends = _peer(algo, rank, tb, step, "send") if kind.sends else None
            other = step.integer("depid", -1, MAX_STEPS, default=-1)
            dependency = (other, step.integer("deps", 0, MAX_STEPS)) if other >= 0 else None
            yield Instruction(step.line, rank, block, number, count, reads, writes, receives, sends, dependency)


def _peer(algo: Algo, rank: int, tb: Element, step: Element, key: str) -> Peer:
    peer = tb.integer(key, -1, algo.size - 1, default=-1)
    if peer in (-1, rank):
        raise step.error(f'the step needs another rank, but its <tb> on line {tb.line} has {key}="{peer}"')
    return Peer(peer, tb.integer("chan", 0, MAX_STEPS, default=0))


def _locations(algo: Algo, rank: int, gpu: Element, step: Element, side: str, count: int) -> tuple[Location, ...]:
    buffer = step.choice(f"{side}buf", ("i", "o", "s"))
    first, length = 0, algo.chunks
    if buffer == "s":
        length = gpu.integer("s_chunks", 0, MAX_TOUCHES, default=0)
    elif (algo.collective, buffer) in _ONE_BLOCK:
        length = algo.chunks // algo.size
        first = rank * length
    offset = step.integer(f"{side}off", 0, MAX_TOUCHES)
    if offset + count > length:
        raise step.error(f"{side}off={offset} with cnt={count} is outside buffer {buffer}, which has {length} chunks")
    if buffer == "o" and algo.in_place:
        buffer = "i"
    return tuple(Location(buffer, first + offset + position) for position in range(count))

"""Checks an MSCCL file's attributes, and turns its steps into instructions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ringcoll.formats.limits import MAX_CHUNKS, MAX_RANKS, MAX_STEPS, MAX_TOUCHES, check_limit, printable
from ringcoll.formats.msccl.elements import Element, read_elements
from ringcoll.formats.msccl.instructions import COPIES, Algo, Instruction, Location, holds_one_block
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
_COLLECTIVES = {name.replace("_", ""): name for name in COLLECTIVES}
_NAMED = re.compile(r"([a-z_]+)\(n=[0-9]+(?:, ?root=([0-9]{1,9}))?\)", re.IGNORECASE)  # as msccl-tools names them
_USUAL_MAX_BYTES = (128 << 20) - 1  # MSCCL's own, where a file gives none
_ANY_BYTES = 10**18 - 1


def parse(path: str, text: str, collective: str | None = None, root: int | None = None) -> Algo:
    """`collective` and `root` count where the file does not say."""
    top = read_elements(path, text)
    name = printable(top.attributes.get("name") or Path(path).stem)
    named = _NAMED.match(name)
    collective = _collective(top, named[1] if named else "", collective)
    size = top.integer("ngpus", 1, MAX_RANKS, default=min(len(top.children), MAX_RANKS) or None)
    gpus = _by_number(top.children, "id", size - 1)
    if len(gpus) < size:
        raise top.error(f"ngpus is {size}, but there is no <gpu> with id {min(set(range(size)) - set(gpus))}")
    lengths = (gpu.integer(f"{b}_chunks", 0, MAX_CHUNKS, default=0) for gpu in gpus.values() for b in "io")
    chunks = top.integer("nchunksperloop", 1, MAX_CHUNKS, default=max(lengths) or None)
    if COLLECTIVES[collective].blocked and chunks % size:
        raise top.error(f"nchunksperloop={chunks} does not divide into a block for each of {size} ranks")
    algo = Algo(path, name, collective, size, chunks, 0, bool(top.integer("inplace", 0, 1, default=0)), _sizes(top), [])
    touches = size * chunks
    for rank, gpu in gpus.items():
        for instruction in chain(_copies(algo, rank, gpu), _instructions(algo, rank, gpu)):
            algo.instructions.append(instruction)
            touches += 2 * instruction.count
            check_limit(path, touches, MAX_TOUCHES, "chunks read and written")
    if not COLLECTIVES[collective].rooted:
        return algo
    root = int(named[2]) if named and named[2] else _likely_root(algo, root)
    if (root := top.integer("root", 0, size - 1, default=root)) >= size:
        raise top.error(f"root {root} is not a rank; there are {size}")
    return replace(algo, root=root)


def _collective(top: Element, named: str, given: str | None) -> str:
    """msccl-tools writes coll="custom" for a collective that NCCL lacks, or none, and starts the name with it."""
    written = top.text("coll") if "coll" in top.attributes else "custom"
    word = re.sub("[_ -]", "", (named if written.lower() == "custom" else written).lower())
    if word in _COLLECTIVES:
        return _COLLECTIVES[word]
    if written.lower() != "custom":
        raise top.error(f'coll="{written}" is not supported; use one of {", ".join(_COLLECTIVES)}')
    if given is None:
        raise top.error("neither coll nor name says which collective this is; name it with --collective or collective=")
    return given


def _sizes(top: Element) -> range:
    """A maxBytes of 0 is no limit."""
    least = top.integer("minbytes", 0, _ANY_BYTES, default=0)
    return range(least, (top.integer("maxbytes", 0, _ANY_BYTES, default=_USUAL_MAX_BYTES) or _ANY_BYTES) + 1)


def _likely_root(algo: Algo, given: int | None) -> int:
    """The root of a broadcast or scatter need not receive, and that of a reduce or gather need not send."""
    collects = algo.collective in ("reduce", "gather")
    others = {step.rank for step in algo.instructions if (step.sends if collects else step.receives)}
    silent = set(range(algo.size)) - others
    return given if given in silent else min(silent, default=given or 0)


def _by_number(elements: Iterable[Element], key: str, most: int) -> dict[int, Element]:
    found: dict[int, Element] = {}
    for child in elements:
        number = child.integer(key, 0, most)
        if number in found:
            raise child.error(f'<{child.tag} {key}="{number}"> is already on line {found[number].line}')
        found[number] = child
    return dict(sorted(found.items()))


def _copies(algo: Algo, rank: int, gpu: Element) -> Iterator[Instruction]:
    for number, copy in enumerate(child for child in gpu.children if child.tag == "copy"):
        ends = {"srcbuf": "i", "srcoff": copy.text("i_off"), "dstbuf": "o", "dstoff": copy.text("o_off")}
        source, target = (_locations(algo, rank, gpu, replace(copy, attributes=ends), end, 1) for end in ("src", "dst"))
        if source != target:
            yield Instruction(copy.line, rank, COPIES, number, 1, (source,), target, None, None, None)


def _as_step(element: Element) -> Element:
    """The tools' other spelling, `<op>`, gives one place, which is the source of a send and the target of the rest."""
    if element.tag != "op":
        return element
    names = {"step": ("s",), "buf": ("srcbuf", "dstbuf"), "off": ("srcoff", "dstoff")}
    given = element.attributes
    return replace(element, attributes={name: given[key] for key in given for name in names.get(key, ())} | given)


def _instructions(algo: Algo, rank: int, gpu: Element) -> Iterator[Instruction]:
    for block, tb in _by_number((child for child in gpu.children if child.tag == "tb"), "id", COPIES - 1).items():
        for number, step in _by_number(map(_as_step, tb.children), "s", MAX_STEPS).items():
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
    first, length, offset = 0, algo.chunks, step.integer(f"{side}off", 0, MAX_TOUCHES)
    outputs = gpu.integer("o_chunks", 0, MAX_TOUCHES, default=MAX_TOUCHES + 1)
    scratch = gpu.integer("s_chunks", 0, MAX_TOUCHES, default=0)
    if buffer == "o" and scratch and offset >= outputs and (outputs or not algo.in_place):
        buffer, offset = "s", offset - outputs  # unless told otherwise, the tools put scratch after the output
    if buffer == "s":
        length = scratch
    elif holds_one_block(algo.collective, buffer):
        length = algo.chunks // algo.size
        first = rank * length
    if offset + count > length:
        raise step.error(f"{side}off={offset} with cnt={count} is outside buffer {buffer}, which has {length} chunks")
    if buffer == "o" and algo.in_place:
        buffer = "i"
    return tuple(Location(buffer, first + offset + position) for position in range(count))

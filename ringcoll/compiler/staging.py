"""Gives every value of a proved schedule a slot in its host's staging memory.

Slots are passed, not copied. A value that is only relayed stays in its slot, and a partial sum that
has one reader is added to in place. Every rank works out the same layout, so no addresses travel.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ringcoll.schedule.verify import Proof, Value, Version


@dataclass(eq=False, slots=True)
class Region:
    """A header, which is the flag of the step that fills the region, and the slots behind it."""

    host: int
    writer: int
    slots: list["Slot"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Slot:
    value: Value
    widening: int
    region: Region
    is_compressed: bool
    readers: int = 0
    inside: "Slot | None" = None  # the operand's slot that this value overwrites

    def home(self) -> "Slot":
        return self.inside or self


class Staging:
    """`hosts[r]` numbers the memory that rank r shares. If `widens`, partial sums take twice the bytes.

    A value is compressed if it ever goes between two ranks that differ in `apart`.

    `sources[step][read][position]` and `results[step][position]` are slots. A source of None is the
    user's input, and a result of None is needed by no later step.
    """

    def __init__(
        self, proof: Proof, hosts: Sequence[int], widens: bool, paced: bool = False, apart: Sequence[int] = ()
    ) -> None:
        self.proof, self.flow, self.hosts, self.widens = proof, proof.flow, hosts, widens
        steps, self.compressed = len(self.flow.steps), proof.values_between(apart)
        self.regions: list[Region] = []
        self.sources: list[list[list[Slot | None]]] = [[] for _ in range(steps)]
        self.results: list[list[Slot | None]] = [[] for _ in range(steps)]
        self.outgoing: dict[int, Region] = {}  # by step
        self.incoming: dict[int, Region] = {}  # by message between hosts
        self.relays: set[int] = set()  # steps that fill no slot of their own
        self.sent_whole: set[Region] = set()  # MPI sends these, so their slots must stay side by side
        self._slot_of: dict[Version, Slot | None] = {}
        self._read = {version for reads in proof.operands for read in reads for version in read}
        self._stored = {version for outputs in proof.outputs for version in outputs.values()}
        if self.compressed:
            self._check_roundings()
        for step in proof.order:
            self._place(step)
        for step in proof.order:
            if step not in self.relays and self.outgoing.get(step) not in self.sent_whole:
                self._add_in_place(step)
        # By message inside a host. One flag serves all of a step's, unless each has its own time of arrival.
        self.flags = {
            message: self.region(step) if paced and message > self.flow.sent(step)[0] else self.outgoing[step]
            for message, step in enumerate(self.flow.sender)
            if not self.crosses(message)
        }
        for region in self.regions:
            region.slots = [slot for slot in region.slots if slot.inside is None]

    def _check_roundings(self) -> None:
        """A partial sum that one rank rounds must not be a mere stage of another's fold, which would not round it."""
        rounded = {(value.chunk, value.ranks) for value in self.compressed}
        for step, reads in enumerate(self.proof.operands):
            for column in zip(*reads):
                chunk, stages = column[0].value.chunk, list(accumulate(version.value.ranks for version in column))
                if any((chunk, ranks) in rounded for ranks in stages[1:-1]):
                    problem = "is folded in one step here, but in two where it is compressed, so the bits would differ"
                    raise self.flow.error(step, problem, chunk)

    def host_of(self, step: int) -> int:
        return self.hosts[self.flow.rank_of(step)]

    def crosses(self, message: int) -> bool:
        return self.host_of(self.flow.sender[message]) != self.host_of(self.flow.receiver[message])

    def widening(self, value: Value) -> int:
        return int(self.widens and self.proof.is_partial(value))

    def region(self, step: int) -> Region:
        """A new one, which this step fills."""
        self.regions.append(Region(self.host_of(step), self.flow.rank_of(step)))
        return self.regions[-1]

    def _slot(self, region: Region, version: Version) -> Slot:
        region.slots.append(Slot(version.value, self.widening(version.value), region, version.value in self.compressed))
        return region.slots[-1]

    def _find_sources(self, step: int) -> list[list[Slot | None]]:
        landed: dict[int, list[Slot | None]] = {}
        for message in filter(self.crosses, self.flow.received(step)):
            region = self.incoming[message] = self.region(step)
            landed[message] = [self._slot(region, v) for v in self.proof.results[self.flow.sender[message]]]
        return [
            landed[message] if message in landed else [self._slot_of.get(version) for version in versions]
            for message, versions in zip(self.flow.read_messages(step), self.proof.operands[step])
        ]

    def _place(self, step: int) -> None:
        sources = self.sources[step] = self._find_sources(step)
        versions = self.proof.results[step]
        leaves_host = any(map(self.crosses, self.flow.sent(step)))
        only: list[Slot | None] = sources[0] if len(sources) == 1 else [None]
        first = only[0] if only else None
        # MPI sends a region whole, so a relay to another host needs its slots to be exactly one.
        if first and None not in only and (not leaves_host or first.region.slots == only):
            self.relays.add(step)
            results = only
            if self.flow.sent(step):
                self.outgoing[step] = self.region(step)
        else:
            needed = [bool(self.flow.sent(step)) or version in self._read for version in versions]
            if self.flow.sent(step) or any(needed):
                self.outgoing[step] = self.region(step)
            results = [self._slot(self.outgoing[step], v) if need else None for v, need in zip(versions, needed)]
        self.results[step] = results
        self._slot_of.update(zip(versions, results))
        if leaves_host:
            self.sent_whole.add(self.message_region(step))
        for position, (version, result) in enumerate(zip(versions, results)):
            touched = [read[position] for read in sources if step not in self.relays or version in self._stored]
            for slot in filter(None, [*touched, result if leaves_host else None]):
                slot.readers += 1

    def _add_in_place(self, step: int) -> None:
        for result, *operands in zip(self.results[step], *self.sources[step]):
            for slot in filter(None, operands):
                if (
                    result
                    and slot.readers == 1
                    and slot.widening == result.widening
                    and not (slot.is_compressed or result.is_compressed)
                ):
                    result.inside = slot.home()
                    break

    def message_region(self, step: int) -> Region:
        """The region that a step hands to MPI."""
        first = self.results[step][0] if step in self.relays else None
        return first.region if first else self.outgoing[step]

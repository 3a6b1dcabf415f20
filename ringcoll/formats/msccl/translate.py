"""Rewrites ordered MSCCL steps as a schedule, with one lane a thread block.

MSCCL has an input, an output and a scratch buffer, where a schedule has `data` and any number of
scratch buffers. So each result gets a new scratch buffer, unless it is final and can go straight to
`data`. The dependencies that matter then follow from the spans.
"""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import chain, count
from typing import NamedTuple

from ringcoll.errors import ScheduleError
from ringcoll.formats.limits import check_size
from ringcoll.formats.msccl.instructions import Algo, Instruction, Location
from ringcoll.schedule import Peer, Schedule, Span
from ringcoll.schedule.collectives import COLLECTIVES, Spot
from ringcoll.schedule.program import Step
from ringcoll.schedule.spans import DATA
from ringcoll.schedule.verify import prove

_MOST_AWAITED = 1_000_000  # chunks, by the gates of all ranks


class _Term(NamedTuple):
    """A value, and the cell that holds it. Operands fold in the order of the lowest rank that each includes."""

    lowest_rank: int
    buffer: int
    chunk: int


_Sum = tuple[_Term, ...]  # several terms are a reduction that is put off until its value is needed
_Mail = dict[tuple[int, Peer], deque[list[int]]]  # by sender and channel: the lowest ranks of each message's chunks


def translate(algo: Algo, order: list[Instruction], regroup: bool) -> Schedule:
    """The proved schedule. With `regroup`, a rank's successive reductions of a chunk become one sorted fold."""
    mail: _Mail = defaultdict(deque)
    own: list[list[Instruction]] = [[] for _ in range(algo.size)]
    for instruction in order:
        own[instruction.rank].append(instruction)
    ranks = [_Rank(algo, rank, own[rank], mail, regroup) for rank in range(algo.size)]
    for instruction in order:
        if instruction.writes or instruction.sends:
            ranks[instruction.rank].add(instruction)
    for rank in ranks:
        rank.finish()
    programs = tuple(tuple(rank.steps) for rank in ranks)
    schedule = Schedule(algo.name, algo.collective, programs, algo.root, pipelined=True)  # as MSCCL runs it
    check_size(algo.path, schedule)
    try:
        prove(schedule)
    except ScheduleError as error:
        problem = str(error).removeprefix(f"{algo.name}: ")
        problem = re.sub(r"rank (\d+), step (\d+)", lambda at: ranks[int(at[1])].origins[int(at[2])].place, problem)
        raise ScheduleError(f"{algo.path}, {problem}") from None
    return replace(schedule, programs=tuple(rank.with_gates() for rank in ranks))  # which nothing waits for


@lru_cache(maxsize=4096)
def _span_of(buffer: int, chunks: tuple[int, ...], total: int) -> Span:
    """A range for each chunk, so that the schedule is cut wherever the file is."""
    return Span(buffer, tuple((Fraction(chunk, total), Fraction(chunk + 1, total)) for chunk in chunks))


class _Rank:
    def __init__(self, algo: Algo, rank: int, order: list[Instruction], mail: _Mail, regroup: bool) -> None:
        self.steps: list[Step] = []
        self.origins: list[Instruction] = []
        self._algo, self._rank, self._mail, self._regroup = algo, rank, mail, regroup
        collective, output = COLLECTIVES[algo.collective], "i" if algo.in_place else "o"
        blocks = algo.size if collective.blocked else 1
        spots = [Spot(rank, chunk * blocks // algo.chunks, algo.root) for chunk in range(algo.chunks)]
        inputs = [chunk for chunk, spot in enumerate(spots) if collective.starts(spot)]
        self._held: dict[Location, _Sum] = {Location("i", chunk): (_Term(rank, DATA, chunk),) for chunk in inputs}
        self._outputs = {Location(output, chunk) for chunk, spot in enumerate(spots) if collective.ends(spot)}
        self._buffers = count(DATA + 1)
        self._last_writer: dict[Location, Instruction] = {}
        self._input_readers: dict[int, set[Instruction]] = defaultdict(set)  # by chunk: those yet to be added
        for instruction in order:
            for location in chain(*instruction.reads):
                if location.buffer == "i" and location not in self._last_writer:
                    self._input_readers[location.offset].add(instruction)
            self._last_writer |= dict.fromkeys(instruction.writes, instruction)

    def add(self, step: Instruction) -> None:
        operands = [[self._read(step, location) for location in locations] for locations in step.reads]
        lowest = [[min(value).lowest_rank for value in values] for values in operands]
        if step.receives:
            lowest.append(self._mail[step.receives.rank, Peer(self._rank, step.receives.channel)].popleft())
        result = [min(column) for column in zip(*lowest)]
        if step.sends:
            self._mail[self._rank, step.sends].append(result)
        ascending = {first < second for first, second in zip(lowest[0], lowest[-1])}
        if len(lowest) > 1 and (self._regroup or len(ascending) > 1):
            if step.receives:
                operands.append(self._store(step, [step.receives], lowest[-1]))
            sums = [first + second for first, second in zip(*operands)]
            if self._regroup and not step.sends and max(map(len, sums)) <= self._algo.size:
                self._held.update(zip(step.writes, sums))
                return
            reads = [self._gather(step, sums)]
        else:
            reads = [self._gather(step, values) for values in operands]
            reads += [step.receives] if step.receives else []
        self._deliver(step, reads if True in ascending else reads[::-1], result)

    def finish(self) -> None:
        """Take to `data` the results that could not go there at once."""
        for location in sorted(self._outputs):
            if location not in self._held:
                raise ScheduleError(
                    f"{self._algo.path}: rank {self._rank}, chunk {location.offset}: no step writes it to the output"
                )
            value = self._held[location]
            if [(term.buffer, term.chunk) for term in value] != [(DATA, location.offset)]:
                self._fold(self._last_writer[location], value, _Term(0, DATA, location.offset))

    def with_gates(self) -> tuple[Step, ...]:
        """A lane that never waits would pour out all its slices at once. So it ends by waiting for the results."""
        waiting = {
            o.block for o in self.origins if o.receives or not self._last_writer.keys().isdisjoint(chain(*o.reads))
        }
        pouring = sorted({origin.block for origin in self.origins if origin.sends} - waiting)
        if not (self._outputs and waiting) or len(pouring) * len(self._outputs) * self._algo.size > _MOST_AWAITED:
            return tuple(self.steps)
        results = self._span([_Term(0, DATA, location.offset) for location in sorted(self._outputs)])
        return (*self.steps, *(Step((results,), (), block) for block in pouring))

    def _read(self, step: Instruction, location: Location) -> _Sum:
        if location not in self._held:
            problem = f"reads chunk {location.offset} of buffer {location.buffer} before anything is written to it"
            raise self._algo.error(step, problem)
        if location.buffer == "i":
            self._input_readers[location.offset].discard(step)
        return self._held[location]

    def _deliver(self, step: Instruction, reads: list[Span | Peer], lowest: list[int]) -> None:
        terms = []
        if step.writes and self._is_final(step):
            terms = [_Term(rank, DATA, location.offset) for rank, location in zip(lowest, step.writes)]
        elif step.writes:
            terms = self._scratch(lowest)
        stores = [self._span(terms)] if terms else []
        self._emit(step, reads, [*stores, step.sends] if step.sends else stores)
        self._held.update((location, (term,)) for location, term in zip(step.writes, terms))

    def _is_final(self, step: Instruction) -> bool:
        """Whether the step writes only results, over input that nothing needs any more."""
        return not self._regroup and all(
            location in self._outputs
            and self._last_writer[location] is step
            and not self._input_readers[location.offset]
            for location in step.writes
        )

    def _gather(self, step: Instruction, values: list[_Sum]) -> Span | Peer:
        """One span with these values, which are first reduced or copied if no buffer holds them all."""
        terms = [term for value in values for term in value]
        if len(terms) > len(values) or len({term.buffer for term in terms}) > 1:
            terms = self._scratch([min(value).lowest_rank for value in values])
            for value, term in zip(values, terms):
                self._fold(step, value, term)
        return self._span(terms)

    def _store(self, step: Instruction, reads: list[Span | Peer], lowest: list[int]) -> list[_Sum]:
        terms = self._scratch(lowest)
        self._emit(step, reads, [self._span(terms)])
        return [(term,) for term in terms]

    def _fold(self, step: Instruction, value: _Sum, target: _Term) -> None:
        self._emit(step, [self._span([term]) for term in sorted(value)], [self._span([target])])

    def _scratch(self, lowest: list[int]) -> list[_Term]:
        buffer = next(self._buffers)
        return [_Term(rank, buffer, chunk) for chunk, rank in enumerate(lowest)]

    def _span(self, terms: list[_Term]) -> Span:
        return _span_of(terms[0].buffer, tuple(term.chunk for term in terms), self._algo.chunks)

    def _emit(self, origin: Instruction, reads: Sequence[Span | Peer], writes: Sequence[Span | Peer]) -> None:
        self.steps.append(Step(tuple(reads), tuple(writes), origin.block))
        self.origins.append(origin)

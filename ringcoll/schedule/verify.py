"""The verifier: runs every rank's steps on symbols.

It proves that the steps are well formed and free of races, that they all finish, that each output
holds each contribution once, and that all ranks compute it by the same expression, so the same bits.
In a scan, and wherever that is asked for, the expression must be the left-to-right fold in rank order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from ringcoll.errors import FoldOrderError, ScheduleError, name_ranks
from ringcoll.schedule import Peer, Schedule, Span
from ringcoll.schedule.collectives import Spot
from ringcoll.schedule.dataflow import NONE, Dataflow
from ringcoll.schedule.model import bulk_allocation


class Value(NamedTuple):
    """A symbol: the inputs of `ranks` (a bit set) for one chunk, folded as `expression` numbers."""

    chunk: int
    ranks: int
    expression: int


@dataclass(frozen=True, eq=False, slots=True)
class Version:
    """A value as one step produced it. An input has no step."""

    value: Value
    step: int = NONE


@dataclass(frozen=True)
class Proof:
    """What the verifier saw, which is what lowering needs to place each value in memory."""

    flow: Dataflow
    order: list[int]
    operands: list[list[list[Version]]]  # by step, read and position in the span
    results: list[list[Version]]  # by step and position
    outputs: list[dict[int, Version]]  # by rank and chunk

    def is_partial(self, value: Value) -> bool:
        """Whether a value is neither an input nor a finished reduction. In a scan, any fold may be extended."""
        folded = value.ranks.bit_count()
        return folded > 1 and (self.flow.grid.collective.prefix or folded < self.flow.schedule.size)

    def values_between(self, groups: Sequence[int]) -> set[Value]:
        """Those that any rank sends to a rank of another group. `groups[r]` numbers rank r's, if there are any."""
        flow, trips = self.flow, zip(self.flow.sender, self.flow.receiver) if groups else ()
        steps = (sender for sender, receiver in trips if groups[flow.rank_of(sender)] != groups[flow.rank_of(receiver)])
        return {version.value for step in steps for version in self.results[step]}


def prove(schedule: Schedule, in_rank_order: bool = False) -> Proof:
    """Verify a schedule. Raises `ScheduleError` with the rank, step and chunk at fault."""
    flow = Dataflow(schedule)
    with bulk_allocation():
        for rank in range(schedule.size):
            _check_races(flow, rank)
        order = flow.order()
        run = _SymbolicRun(flow)
        for step in order:
            run.fire(step)
        return Proof(flow, order, run.operands, run.results, run.check_outputs(in_rank_order))


def _check_races(flow: Dataflow, rank: int) -> None:
    """Inferred dependencies order the cells that lanes share. What remains is channels, and one step's spans."""
    last_use: dict[tuple[str, Peer], int] = {}
    for number in flow.steps_of(rank):
        step = flow.steps[number]
        for verb, operands in (("receives from", step.reads), ("sends to", step.writes)):
            for peer in (operand for operand in operands if isinstance(operand, Peer)):
                other = last_use.get((verb, peer), number)
                last_use[verb, peer] = number
                if flow.steps[other].lane != step.lane and not _happens_before(flow, other, number):
                    raise flow.error(
                        number,
                        f"race: {flow.place(other)} also {verb} rank {peer.rank} on channel {peer.channel}, "
                        "from another lane; give each lane its own channel",
                    )
        written: dict[int, int] = {}
        for is_write, operands in ((True, step.writes), (False, step.reads)):
            for span in (operand for operand in operands if isinstance(operand, Span)):
                for position, cell in enumerate(flow.grid.cells[span]):
                    if written.get(cell, position) != position:
                        raise flow.error(number, "race: the step's spans overlap without lining up", cell)
                    if is_write:
                        written[cell] = position


def _happens_before(flow: Dataflow, first: int, second: int) -> bool:
    pending, seen = [second], set()
    while pending:
        for step in flow.before(pending.pop()):
            if step == first:
                return True
            if step > first and step not in seen:
                seen.add(step)
                pending.append(step)
    return False


def _members(ranks: int) -> str:
    return name_ranks(rank for rank in range(ranks.bit_length()) if ranks >> rank & 1)


def _input_of(rank: int) -> int:
    """The expression of a rank's input. Those of folds count up from 0."""
    return -1 - rank


class _SymbolicRun:
    def __init__(self, flow: Dataflow) -> None:
        self.flow = flow
        self.grid = flow.grid
        self.operands: list[list[list[Version]]] = [[] for _ in flow.steps]
        self.results: list[list[Version]] = [[] for _ in flow.steps]
        self.memory: list[dict[int, Version]] = [{} for _ in flow.schedule.programs]
        self.expressions: dict[tuple[int, int], int] = {}

    def fire(self, number: int) -> None:
        flow, step = self.flow, self.flow.steps[number]
        rank = flow.rank_of(number)
        operands = [
            [self._read(number, rank, cell) for cell in self.grid.cells[source]]
            if isinstance(source, Span)
            else self.results[flow.sender[message]]
            for source, message in zip(step.reads, flow.read_messages(number))
        ]
        targets = [self.grid.cells[target] for target in step.writes if isinstance(target, Span)]
        widths = {*map(len, operands), *map(len, targets)}
        if targets and not operands:
            raise flow.error(number, "writes a span but reads nothing")
        if len(widths) > 1:
            raise flow.error(number, f"mixes operands of {min(widths)} and {max(widths)} chunks")
        results = [Version(self._fold(number, column), number) for column in zip(*operands)]
        for cells in targets:
            self.memory[rank].update(zip(cells, results))
        self.operands[number], self.results[number] = operands, results

    def _held(self, rank: int, cell: int) -> Version | None:
        untouched = cell < self.grid.chunks and cell not in self.memory[rank]
        if untouched and self.grid.collective.starts(self._spot(rank, cell)):
            self.memory[rank][cell] = Version(Value(cell, 1 << rank, _input_of(rank)))
        return self.memory[rank].get(cell)

    def _spot(self, rank: int, chunk: int) -> Spot:
        return Spot(rank, self.grid.block_of[chunk], self.flow.schedule.root)

    def _read(self, number: int, rank: int, cell: int) -> Version:
        version = self._held(rank, cell)
        if version is None:
            raise self.flow.error(number, "is read before anything is written to it", cell)
        return version

    def _fold(self, number: int, column: tuple[Version, ...]) -> Value:
        chunk, ranks, expression = column[0].value
        for version in column[1:]:
            other = version.value
            if not self.grid.collective.reduces:
                raise self.flow.error(number, f"reduces, which {self.grid.collective.name} never does", chunk)
            if other.chunk != chunk:
                raise self.flow.error(number, f"is reduced with chunk {other.chunk}", chunk)
            if other.ranks & ranks:
                raise self.flow.error(number, f"counts {_members(other.ranks & ranks)} twice", chunk)
            ranks |= other.ranks
            expression = self._expression(expression, other.expression)
        return Value(chunk, ranks, expression)

    def _expression(self, left: int, right: int) -> int:
        return self.expressions.setdefault((left, right), len(self.expressions))

    def check_outputs(self, in_rank_order: bool) -> list[dict[int, Version]]:
        outputs: list[dict[int, Version]] = [{} for _ in self.memory]
        collective = self.grid.collective
        first: dict[int, tuple[int, int]] = {}
        left_folds = self._left_folds() if collective.reduces else []
        for rank, output in enumerate(outputs):
            for chunk in range(self.grid.chunks):
                if not collective.ends(self._spot(rank, chunk)):
                    continue
                output[chunk] = self._check_output(rank, chunk)
                _, ranks, expression = output[chunk].value
                other, agreed = first.setdefault(chunk, (rank, expression))
                if collective.prefix and expression != left_folds[ranks.bit_length() - 1]:
                    problem = f"is not the left-to-right fold of {_members(ranks)}, in rank order"
                    raise self.flow.error(output[chunk].step, problem, chunk)
                if collective.reduces and in_rank_order and expression != left_folds[ranks.bit_length() - 1]:
                    problem = "is not the left-to-right fold in rank order, which reproducible=True needs; use auto"
                    raise FoldOrderError(*self.flow.error(output[chunk].step, problem, chunk).args)
                if collective.reduces and not collective.prefix and expression != agreed:
                    problem = f"is reduced in another order than on rank {other}, so their bits can differ"
                    raise self.flow.error(output[chunk].step, problem, chunk)
        return outputs

    def _left_folds(self) -> list[int]:
        """For each rank r, the expression ((0 + 1) + ...) + r."""
        return list(accumulate(map(_input_of, range(len(self.memory))), self._expression))

    def _check_output(self, rank: int, chunk: int) -> Version:
        collective, spot, size = self.grid.collective, self._spot(rank, chunk), len(self.memory)
        contributors = collective.contributors(spot, size)
        ranks = (1 << contributors.stop) - (1 << contributors.start)
        origin = chunk + (rank - spot.block) * (self.grid.chunks // size) if collective.transposes else chunk
        version = self._held(rank, chunk)
        if version is None:
            problem = "ends empty"
        elif version.value.chunk != origin:
            problem = f"ends with the data of chunk {version.value.chunk}, not of chunk {origin}"
        elif missing := ranks & ~version.value.ranks:
            problem = f"ends without the input of {_members(missing)}"
        elif extra := version.value.ranks & ~ranks:
            problem = f"ends with the input of {_members(extra)}, which does not belong in it"
        else:
            return version
        if version is not None and version.step != NONE:
            raise self.flow.error(version.step, problem, chunk)
        raise ScheduleError(
            f"{self.flow.schedule.name}: rank {rank}, chunk {chunk}: no step writes it, so it {problem}"
        )

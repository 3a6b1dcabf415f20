"""Lowers one rank's part of a proved schedule to the executor's step table."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from ringcoll.compiler.loans import find_loans
from ringcoll.compiler.staging import Slot, Staging
from ringcoll.compiler.table import StepTable
from ringcoll.kernels.layouts.packed import pack, rows
from ringcoll.kernels.layouts.table import (
    FLAG,
    FRAME,
    INPUT,
    LANE,
    LENDS_INPUT_FOR_RESULT,
    LENDS_NOTHING,
    MESSAGE,
    NO_REGION,
    NO_REQUEST,
    OUTPUT,
    RECEIVES_IN_PLACE,
    Hold,
    HostRow,
    Lane,
    Move,
    Operand,
    StepRow,
    Table,
    Transfer,
    Wait,
)
from ringcoll.schedule import Peer
from ringcoll.schedule.dataflow import NONE
from ringcoll.schedule.verify import Value, Version

# On emulated links: from a peer and a channel to what a message holds, its latency and its switching time in ns.
Crossing = Callable[[int, int], tuple[list[Hold], int, int]]


def lower(staging: Staging, rank: int, crossing: Crossing | None) -> StepTable:
    return _Lowering(staging, rank, crossing).table()


class _Lowering:
    """Operands name places: the input's chunks, then the output's, then the host's slots."""

    def __init__(self, staging: Staging, rank: int, crossing: Crossing | None) -> None:
        self._staging, self._flow, self.rank, self._crossing = staging, staging.flow, rank, crossing
        self.grid, self.schedule = staging.flow.grid, staging.flow.schedule
        own = (region for region in staging.regions if region.host == staging.hosts[rank])
        self._regions = {region: index for index, region in enumerate(own)}
        slots = (slot for region in self._regions for slot in region.slots)
        self._places = {slot: place for place, slot in enumerate(slots, 2 * self.grid.chunks)}
        self._waits: list[Wait] = []
        self._moves: list[Move] = []
        self._operands: list[Operand] = []
        self._sends: list[Transfer] = []
        self._holds: list[Hold] = []
        self._receives: list[Transfer] = []
        self._stores: dict[Version, list[int]] = defaultdict(list)
        for chunk, version in staging.proof.outputs[rank].items():
            self._stores[version].append(chunk)
        self._loans = {} if self.grid.collective.prefix else find_loans(staging)
        self._awaiting_result: set[int] = {
            slot.value.chunk
            for slot, loan in self._loans.items()
            if loan == LENDS_INPUT_FOR_RESULT and slot.value.ranks == 1 << rank
        }
        self._number_transfers()

    def table(self) -> StepTable:
        record = self._emit()
        numbers = [step - self._flow.first_step[self.rank] for step in self._rows]
        widths = [len(self._staging.proof.results[step]) for step in self._flow.sender]
        mean_message = sum(widths) / max(len(widths), 1) / self.grid.chunks
        return StepTable(self.schedule, self.rank, record, numbers, mean_message, self._widest)

    def _extent(self, value: Value) -> int:
        source = value.ranks.bit_length() - 1 if self.grid.collective.transposes else 0
        return source * self.grid.chunks + value.chunk

    def _footprint(self) -> dict[str, int | bytes]:
        """What the binder needs: where the chunks are cut, and every host's slots."""
        grid, regions, hosts = self.grid, self._staging.regions, self._staging.hosts
        ends = [
            [float(cut * grid.blocks - block) for cut in grid.cuts[chunk : chunk + 2]]
            for chunk, block in enumerate(grid.block_of)
        ]
        others = (region for region in regions if region not in self._regions)
        slots = [slot for region in (*self._regions, *others) for slot in region.slots]
        ranks, host_regions = Counter(hosts), Counter(region.host for region in regions)
        return {
            "chunks": np.column_stack([grid.block_of, np.array(ends).view(np.int64)]).tobytes(),
            "chunk_count": grid.chunks,
            "blocked": grid.collective.blocked,
            "transposes": grid.collective.transposes,
            "slots": np.array([(s.region.host, self._extent(s.value), s.widening) for s in slots], np.int64).tobytes(),
            "slot_count": len(slots),
            "region_ends": np.cumsum([len(region.slots) for region in self._regions], dtype=np.int64).tobytes(),
            "region_count": len(self._regions),
            "hosts": rows(HostRow(ranks[host], host_regions[host]) for host in range(len(ranks))),
            "host_count": len(ranks),
        }

    def _number_transfers(self) -> None:
        """Tag each MPI message by its turn between its two ranks. Receives take the first requests."""
        flow = self._flow
        turns: Counter[tuple[int, int]] = Counter()
        self._tags: dict[int, int] = {}
        self._requests: dict[int, int] = {}
        for message in sorted(self._staging.incoming):
            pair = flow.rank_of(flow.sender[message]), flow.rank_of(flow.receiver[message])
            self._tags[message] = turns[pair]
            turns[pair] += 1
            if pair[1] == self.rank:
                self._requests[message] = len(self._requests)
                region = self._regions[self._staging.incoming[message]]
                self._receives.append(Transfer(pair[0], region, self._requests[message], turns[pair] - 1))
        self.tag_count = max(turns.values(), default=0)

    def _emit(self) -> Table:
        by_lane: dict[int, list[int]] = defaultdict(list)
        for step in self._flow.steps_of(self.rank):
            by_lane[self._flow.steps[step].lane].append(step)
        self._rows = {step: row for row, step in enumerate(s for steps in by_lane.values() for s in steps)}
        self._lanes = {lane: index for index, lane in enumerate(by_lane)}
        steps = [self._step(step) for step in self._rows]
        lanes = [Lane(self._rows[own[0]], self._rows[own[-1]] + 1) for own in by_lane.values()]
        if carry := self._carry():
            lanes.append(Lane(len(steps), len(steps) + 1))
            steps.append(carry)
        self._widest = max((2 * move.sources + move.targets for move in self._moves), default=0)
        return pack(
            Table,
            lanes=rows(lanes),
            lane_count=len(lanes),
            steps=rows(steps),
            step_count=len(steps),
            waits=rows(self._waits),
            moves=rows(self._moves),
            operands=rows(self._operands),
            sends=rows(self._sends),
            receives=rows(self._receives),
            receive_count=len(self._receives),
            request_count=len(self._requests),
            tag_count=self.tag_count,
            holds=rows(self._holds),
            **self._footprint(),
        )

    def _step(self, step: int) -> StepRow:
        waits, moves, sends = len(self._waits), len(self._moves), len(self._sends)
        staging, relays = self._staging, step in self._staging.relays
        self._add_waits(step)
        for position, version in enumerate(staging.proof.results[step]):
            sources = [
                self._operand(slots[position], versions[position])
                for slots, versions in zip(staging.sources[step], staging.proof.operands[step])
            ]
            slot = staging.results[step][position]
            staged = [self._operand(slot, version)] if slot and not relays else []
            finishes = len(sources) > 1 and not staging.proof.is_partial(version.value)
            if self.grid.collective.prefix and version in self._stores:
                self._add_prefix(version, sources, staged)
                continue
            self._add_move(version, sources, staged, finishes)
            if slot and staged:
                self._moves[-1].loan = self._loans.get(slot, LENDS_NOTHING)
            elif len(sources) == 1 and version in self._stores and version.value.chunk in self._awaiting_result:
                self._moves[-1].loan = RECEIVES_IN_PLACE
        self._add_sends(step)
        return StepRow(waits, len(self._waits), moves, len(self._moves), sends, len(self._sends), relays)

    def _add_prefix(self, version: Version, sources: list[Operand], staged: list[Operand]) -> None:
        """A scan's result may be the next rank's partial sum too, and only the result is rounded or averaged."""
        if staged:
            self._add_move(version, sources, staged, finishes=False, stores=False)
        self._add_move(version, staged or sources, [], finishes=True)

    def _carry(self) -> StepRow | None:
        """The step that takes to the output whatever the schedule leaves where it was."""
        first = len(self._moves)
        for version in [version for version in self._stores if version.step == NONE]:
            self._add_move(version, [self._operand(None, version)], [], self.grid.collective.reduces)
        return StepRow(0, 0, first, len(self._moves), 0, 0, False) if first < len(self._moves) else None

    def _operand(self, slot: Slot | None, version: Version) -> Operand:
        if slot is None:
            return Operand(INPUT, version.value.chunk, 0, NO_REGION)
        lender = self._regions[slot.region] if slot in self._loans else NO_REGION
        return Operand(FRAME, self._places[slot.home()], slot.widening, lender)

    def _add_move(
        self, version: Version, sources: list[Operand], staged: list[Operand], finishes: bool, stores: bool = True
    ) -> None:
        chunks = self._stores.get(version, ()) if stores else ()
        extent, widening = self._extent(version.value), self._staging.widening(version.value)
        targets = staged + [Operand(OUTPUT, self.grid.chunks + chunk, 0, NO_REGION) for chunk in chunks]
        self._moves.append(Move(extent, len(self._operands), len(sources), len(targets), widening, finishes))
        self._operands += sources + targets

    def _add_waits(self, step: int) -> None:
        flow, staging = self._flow, self._staging
        for other in flow.needs.get(step, ()):
            self._waits.append(Wait(LANE, self._lanes[flow.steps[other].lane], self._rows[other]))
        for message in flow.received(step):
            sender = flow.sender[message]
            if staging.crosses(message):
                region = self._regions[staging.incoming[message]]
                self._waits.append(Wait(MESSAGE, region, self._requests[message], flow.rank_of(sender)))
            else:
                self._waits.append(Wait(FLAG, self._regions[staging.flags[message]], 0, flow.rank_of(sender)))

    def _add_sends(self, step: int) -> None:
        staging = self._staging
        peers = dict(zip(self._flow.sent(step), (w for w in self._flow.steps[step].writes if isinstance(w, Peer))))
        for message in sorted(peers, key=staging.crosses, reverse=True):  # the slower path first
            peer = peers[message]
            if staging.crosses(message):
                request = self._requests[message] = len(self._requests)
                region = self._regions[staging.message_region(step)]
                send = Transfer(peer.rank, region, request, self._tags[message])
            else:
                send = Transfer(peer.rank, self._regions[staging.flags[message]], NO_REQUEST)
            if self._crossing:
                holds, send.latency_ns, send.switch_ns = self._crossing(*peer)
                send.first_hold, send.end_hold = len(self._holds), len(self._holds) + len(holds)
                self._holds += holds
            self._sends.append(send)

"""Orders an MSCCL file's steps, and objects unless every order that MSCCL allows gives the same result."""

from collections import defaultdict, deque
from itertools import pairwise, zip_longest

from ringcoll.formats.limits import MAX_TOUCHES, check_limit
from ringcoll.formats.msccl.instructions import COPIES, Algo, Instruction, Location
from ringcoll.schedule.ordering import causal_order

Causes = dict[Instruction, list[Instruction]]


def firing_order(algo: Algo) -> list[Instruction]:
    """All ranks' steps, each after its thread block's previous step, its dependency and its sender."""
    causes = _local_causes(algo)
    for sender, receiver in _messages(algo):
        causes[receiver].append(sender)
    order = causal_order(causes, causes.__getitem__, lambda step: step.place, algo.error)
    _RaceCheck(algo, order, causes).run()
    return order


def _local_causes(algo: Algo) -> Causes:
    causes: Causes = {step: [] for step in algo.instructions}
    for previous, step in pairwise(algo.instructions):
        if (previous.rank, previous.block) == (step.rank, step.block):
            causes[step].append(previous)
    last_copy = {step.rank: step for step in algo.instructions if step.block == COPIES}
    for step, earlier in causes.items():
        if not earlier and step.block != COPIES and step.rank in last_copy:
            earlier.append(last_copy[step.rank])
    named = {(step.rank, (step.block, step.number)): step for step in algo.instructions}
    for step in algo.instructions:
        if step.dependency:
            if (step.rank, step.dependency) not in named:
                block, number = step.dependency
                raise algo.error(step, f"depends on step {number} of thread block {block}, which does not exist")
            causes[step].append(named[step.rank, step.dependency])
    return causes


def _messages(algo: Algo) -> list[tuple[Instruction, Instruction]]:
    channels: dict[tuple[int, int, int], tuple[list[Instruction], list[Instruction]]] = defaultdict(lambda: ([], []))
    for step in algo.instructions:
        if step.sends:
            channels[step.rank, step.sends.rank, step.sends.channel][0].append(step)
        if step.receives:
            channels[step.receives.rank, step.rank, step.receives.channel][1].append(step)
    messages = []
    for (source, target, channel), (senders, receivers) in channels.items():
        for first, second in (*pairwise(senders), *pairwise(receivers)):
            if first.block != second.block:
                problem = f"race: {first.place} also uses channel {channel} from rank {source} to rank {target}"
                raise algo.error(second, problem)
        for sender, receiver in zip_longest(senders, receivers):
            if receiver is None:
                raise algo.error(sender, f"rank {target} never receives this on channel {channel}")
            if sender is None:
                raise algo.error(receiver, f"rank {source} never sends this on channel {channel}")
            if sender.count != receiver.count:
                raise algo.error(receiver, f"receives {receiver.count} chunks, but {sender.place} sends {sender.count}")
            messages.append((sender, receiver))
    return messages


class _RaceCheck:
    """Of two steps that touch one chunk, where one writes it, one must wait for the other."""

    def __init__(self, algo: Algo, order: list[Instruction], causes: Causes) -> None:
        self._algo, self._causes = algo, causes
        self._turn = {step: turn for turn, step in enumerate(order)}
        self._visits = 0

    def run(self) -> None:
        writer: dict[tuple[int, Location], Instruction] = {}
        readers: dict[tuple[int, Location], list[Instruction]] = defaultdict(list)
        for step in self._turn:
            conflicts: dict[Instruction, Location] = {}
            for location in (location for operand in step.reads for location in operand):
                conflicts[writer.get((step.rank, location), step)] = location
                readers[step.rank, location].append(step)
            for location in step.writes:
                key = step.rank, location
                conflicts |= dict.fromkeys([writer.get(key, step), *readers.pop(key, ())], location)
                writer[key] = step
            for other, (buffer, offset) in conflicts.items():
                if not (self._waits(step, other, remote=False) or self._waits(step, other, remote=True)):
                    problem = f"race: {other.place} also touches chunk {offset} of buffer {buffer}"
                    raise self._algo.error(step, f"{problem}, and neither waits for the other")

    def _waits(self, step: Instruction, other: Instruction, remote: bool) -> bool:
        """Search back from `step`. Paths through other ranks are many and seldom needed, so they are optional."""
        pending, seen = deque([step]), {step}
        while pending:
            step = pending.popleft()
            if (step.rank, step.block) == (other.rank, other.block):
                return True
            self._visits += 1
            check_limit(self._algo.path, self._visits, MAX_TOUCHES, "steps visited in the search for races")
            for cause in self._causes[step]:
                if cause not in seen and self._turn[cause] >= self._turn[other] and (remote or cause.rank == step.rank):
                    seen.add(cause)
                    pending.append(cause)
        return False

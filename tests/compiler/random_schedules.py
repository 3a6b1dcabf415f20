"""Right but aimless algorithms, which reach combinations of steps that no built-in has.

The data is cut at random, and each piece goes up or down a random tree, in a random lane. On the way a value may
rest in scratch, or be relayed by a rank that has no use for it.
"""

import random
from fractions import Fraction
from itertools import count, pairwise, permutations
from typing import NamedTuple

from ringcoll.schedule import join

LANES = 3


def random_algorithm(collective, seed):
    """A function for `algorithm=`."""

    def algorithm(program, group, data):
        getattr(_Author(program, group, seed), collective)(data)

    algorithm.__name__ = f"random_{seed}"
    return algorithm


class _Message(NamedTuple):
    sender: int
    receiver: int
    channel: int


class _Author:
    """Makes up all members' steps, and keeps those of one. Each step follows its causes, so none can deadlock."""

    def __init__(self, program, group, seed):
        self.program, self.group, self.chance = program, group, random.Random(seed)
        self.members = range(group.size)
        self.lanes, self.lane = [program.lane() for _ in range(LANES)], 0
        self.unread = set()

    def all_reduce(self, data):
        for piece in self.pieces(data):
            root = self.chance.choice(self.members)
            total = self.up(piece, root, self.others(root))
            if self.sometimes():
                self.step(root, total, [piece])
                self.change_lane()
                total = [piece]
            self.down(piece, root, total, self.others(root))

    def reduce(self, data, root=None):
        root = self.group.root if root is None else root
        for piece in self.pieces(data):
            self.step(root, self.up(piece, root, self.others(root)), [piece])

    def broadcast(self, data, root=None):
        root = self.group.root if root is None else root
        for piece in self.pieces(data):
            self.down(piece, root, [piece], self.others(root))

    def reduce_scatter(self, data):
        for owner in self.shuffled(self.members):
            self.reduce(data.split(self.group.size)[owner], owner)

    def all_gather(self, data):
        for owner in self.shuffled(self.members):
            self.broadcast(data.split(self.group.size)[owner], owner)

    def gather(self, data):
        for owner in self.others(self.group.root):
            self.move(data.split(self.group.size)[owner], owner, self.group.root)

    def scatter(self, data):
        for owner in self.others(self.group.root):
            self.move(data.split(self.group.size)[owner], self.group.root, owner)

    def move(self, block, source, target):
        for piece in self.pieces(block):
            self.step(target, [self.deliver(piece, source, [piece], target)], [piece])

    def scan(self, data, exclusive=False):
        """The highest rank goes first, as a result overwrites an input. Its fold stops at random ranks on the way."""
        ranks = sorted(self.members, key=self.group.ranks.__getitem__)
        for piece in self.pieces(data):
            for position in reversed(range(1, len(ranks))):
                holder, reads = ranks[0], [piece]
                for member in ranks[1 : position + (not exclusive)]:
                    if member == ranks[position] or not self.sometimes():
                        holder, reads = member, [self.deliver(piece, holder, reads, member), piece]
                    else:
                        reads = [*self.rested(piece, holder, reads), self.deliver(piece, member, [piece], holder)]
                if holder != ranks[position]:
                    reads = [self.deliver(piece, holder, reads, ranks[position])]
                self.step(ranks[position], reads, [piece])

    def exclusive_scan(self, data):
        self.scan(data, exclusive=True)

    def all_to_all(self, data):
        """Every block leaves before any arrives, as arrivals overwrite them."""
        block, arrivals = data.split(self.group.size), []
        for start, stop in self.cuts():
            piece = [block[member].between(start, stop) for member in self.members]
            for source, target in self.shuffled(permutations(self.members, 2)):
                self.change_lane()
                message = self.deliver(piece[target], source, [piece[target]], target)
                arrivals.append((self.lane, message, piece[source]))
        for lane, message, place in self.shuffled(arrivals):
            self.lane = lane
            self.step(message.receiver, [message], [place])

    def up(self, piece, member, below):
        """What `member` must fold to have the reduction over itself and those below it."""
        reads = [piece]
        for child, *rest in self.subtrees(below):
            reads.append(self.deliver(piece, child, self.up(piece, child, rest), member))
        reads = self.shuffled(reads)
        if len(reads) > 2 and self.sometimes():
            reads[:2] = self.rested(piece, member, reads[:2])
        return reads

    def down(self, piece, member, reads, below):
        """Leave the fold of `reads` with `member` and all below it."""
        subtrees = self.subtrees(below)
        children, keep = [subtree[0] for subtree in subtrees], [] if reads == [piece] else [piece]
        if self.sometimes():
            self.step(member, reads, keep)
            messages = [self.deliver(piece, member, [piece], child) for child in children]
        else:
            messages = self.step(member, reads, keep, children)
        for (child, *rest), message in zip(subtrees, messages):
            self.down(piece, child, [message], rest)

    def deliver(self, like, member, reads, target):
        """The message in which the fold of `reads` reaches `target`."""
        if self.sometimes():
            reads = self.rested(like, member, reads)
        relays = [other for other in self.others(member) if other != target]
        if relays and self.sometimes():
            return self.deliver(like, relays[0], self.step(member, reads, [], relays[:1]), target)
        return self.step(member, reads, [], [target])[0]

    def rested(self, like, member, reads):
        scratch = self.program.scratch(like)
        self.step(member, reads, [scratch])
        return [scratch]

    def step(self, member, reads, spans, targets=()):
        """Add a step, unless it does nothing, and return its messages."""
        self.unread.difference_update(reads)
        messages = [self.post(member, target) for target in targets]
        if member == self.group.index and (spans or messages):
            sources = [self.peer(read.sender, read) if isinstance(read, _Message) else read for read in reads]
            self.lanes[self.lane].step(sources, [*spans, *(self.peer(sent.receiver, sent) for sent in messages)])
        return messages

    def post(self, sender, receiver):
        """A channel belongs to one lane, and is used again once its message is read. So none is read out of turn."""
        candidates = (_Message(sender, receiver, channel) for channel in count(self.lane, LANES))
        message = next(candidate for candidate in candidates if candidate not in self.unread)
        self.unread.add(message)
        return message

    def peer(self, member, message):
        return self.group.on_channel(message.channel).peer(member)

    def pieces(self, span):
        """Parts that cover the span, each in a lane. One may be made of two that are not side by side."""
        parts = self.shuffled(span.between(start, stop) for start, stop in self.cuts())
        if len(parts) > 1 and self.sometimes():
            parts[:2] = [join(parts[:2])]
        for part in parts:
            self.change_lane()
            yield part

    def cuts(self):
        inside = sorted(self.chance.sample(range(1, 23), self.chance.randrange(4)))
        return pairwise(Fraction(point, 23) for point in [0, *inside, 23])

    def subtrees(self, members):
        """The members in up to three groups, each with its top first."""
        groups = [[] for _ in range(self.chance.randint(1, 3))]
        for member in members:
            self.chance.choice(groups).append(member)
        return [group for group in groups if group]

    def others(self, member):
        return self.shuffled(other for other in self.members if other != member)

    def shuffled(self, items):
        items = list(items)
        self.chance.shuffle(items)
        return items

    def change_lane(self):
        self.lane = self.chance.randrange(LANES)

    def sometimes(self):
        return self.chance.random() < 0.3

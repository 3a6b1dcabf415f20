"""Moves one block of a direct exchange from its sender to its reader.

A short block lies in its envelope. A longer one passes through a FIFO in the sender's part of the frame, or is lent.
Between hosts a block is a series of messages, of which the first starts with the envelope.
"""

from ringcoll.kernels.core.blocks import block_address, pull_block, read_block, stage_block, write_block
from ringcoll.kernels.core.frames import frame_of, in_heap
from ringcoll.kernels.core.messages import must_wait, tag_of
from ringcoll.kernels.dialect.builtins import address_of, rows, view
from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.machine import remainder, round_up
from ringcoll.kernels.dialect.types import Address, Span
from ringcoll.kernels.layouts.plan import Channel, Exchange, Passage
from ringcoll.kernels.layouts.shared import ENVELOPE_BYTES, SHORT_BLOCK_BYTES, Envelope, Fifo, Loan
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.layouts.words import CACHE_LINE_BYTES, Word
from ringcoll.kernels.transport import receive, send, test

PIECE_BYTES = 32 << 10  # the reader starts on one while the sender copies the next


@compiled
def envelope_of(state: State, channel: Channel) -> Envelope:
    return view(Envelope, channel.buffer or frame_of(state.plan.small, state.finished) + channel.envelope_offset)


@compiled
def _fifo_of(envelope: Envelope) -> Fifo:
    return view(Fifo, address_of(envelope) + ENVELOPE_BYTES)


@compiled
def _receipts(envelope: Envelope, readers: int) -> Span[Word]:
    return rows(Word, address_of(envelope) + CACHE_LINE_BYTES, readers)


@compiled
def _is_lent(state: State, channel: Channel) -> bool:
    address = block_address(state.call.input, channel.peer)
    if in_heap(state, address):
        return channel.size >= state.plan.lending_bytes
    return channel.size >= state.plan.pulling_bytes and bool(address) and state.offers_pulls


@compiled
def room_needed(state: State, channel: Channel) -> int:
    """In the sender's part of the frame."""
    if channel.buffer or channel.size <= SHORT_BLOCK_BYTES or _is_lent(state, channel):
        return 0
    return min(round_up(channel.size, CACHE_LINE_BYTES), state.plan.most_slice_bytes)


@compiled
def _push_remote(state: State, exchange: Exchange, channel: Channel) -> bool:
    if not test(state.transport, channel.request):
        return False
    if channel.passage == Passage.ANNOUNCED and channel.moved == channel.size:
        channel.passage = Passage.DONE
        return True
    size, waits = min(channel.size - channel.moved, exchange.message_bytes), must_wait(state.plan, state.finished)
    read_block(state, state.call.input, channel.peer, channel.moved, channel.buffer + ENVELOPE_BYTES, size)
    channel.moved, channel.passage = channel.moved + size, Passage.ANNOUNCED
    send(state.transport, channel.buffer, ENVELOPE_BYTES + size, channel.peer, tag_of(state, 0), channel.request, waits)
    return True


@compiled
def _push_near(state: State, channel: Channel, envelope: Envelope) -> bool:
    fifo, taken = _fifo_of(envelope), channel.moved
    if fifo.room < channel.size:
        for receipt in _receipts(envelope, channel.readers):
            taken = min(taken, receipt.value)
    if fifo.loan != Loan.NONE:
        channel.passage = Passage.DONE if taken == channel.size else Passage.WAITING
        return taken == channel.size
    place = remainder(channel.moved, fifo.room) if channel.moved else 0
    size = min(PIECE_BYTES, channel.size - channel.moved, fifo.room - place, fifo.room - channel.moved + taken)
    if size:
        stage_block(state, state.call.input, channel.peer, channel.moved, state.memory + fifo.place + place, size)
        fifo.written = channel.moved = channel.moved + size
        channel.passage = Passage.DONE if channel.moved == channel.size else Passage.WAITING
    return size > 0


@compiled
def push(state: State, exchange: Exchange, channel: Channel) -> bool:
    """Send the next piece of a block, if there is room. Returns whether anything happened."""
    if channel.buffer:
        return _push_remote(state, exchange, channel)
    return _push_near(state, channel, envelope_of(state, channel))


@compiled
def open_near(state: State, channel: Channel, envelope: Envelope, start: Address, room: int) -> None:
    """Begin to send a block within the host, before its envelope is stamped. With no room, a long one is lent."""
    fifo, side = _fifo_of(envelope), state.call.input
    if channel.size <= SHORT_BLOCK_BYTES:
        read_block(state, side, channel.peer, 0, address_of(fifo), channel.size)
        channel.passage = Passage.DONE
        return
    if room < channel.size:
        for receipt in _receipts(envelope, channel.readers):
            receipt.value = 0
    fifo.room = room
    if room:
        fifo.loan, fifo.place = Loan.NONE, start - state.memory
        _push_near(state, channel, envelope)
        return
    address = block_address(side, channel.peer)
    fifo.loan = Loan.HEAP if in_heap(state, address) else Loan.PULL
    fifo.place = address - state.heap if in_heap(state, address) else int(address)
    fifo.written = channel.moved = channel.size


@compiled
def expect_remote(state: State, exchange: Exchange, channel: Channel) -> None:
    size = ENVELOPE_BYTES + exchange.message_bytes
    receive(state.transport, channel.buffer, size, channel.peer, tag_of(state, 0), channel.request)


@compiled
def take(state: State, exchange: Exchange, channel: Channel) -> bool:
    """Take what has come of a block. After a misfit the bytes are dropped, so that their sender can finish."""
    envelope, call = envelope_of(state, channel), state.call
    fifo, size = _fifo_of(envelope), channel.size - channel.moved
    source, has_fifo = address_of(fifo), not channel.buffer and channel.size > SHORT_BLOCK_BYTES
    loan = fifo.loan if has_fifo else Loan.NONE
    if channel.buffer:
        if not test(state.transport, channel.request):
            return False
        size = min(size, exchange.message_bytes)
    elif loan != Loan.NONE:
        source = state.heaps[channel.peer] + fifo.place if loan == Loan.HEAP else Address(fifo.place)
        state.has_borrowed = True
    elif has_fifo:
        place = remainder(channel.moved, fifo.room) if channel.moved else 0
        source, size = state.memory + fifo.place + place, min(fifo.written - channel.moved, fifo.room - place)
        if not size:
            return False
    if call.hearing.drops_data:
        pass
    elif loan == Loan.PULL:
        pull_block(state, call.output, channel.peer, source, size)
    else:
        write_block(state, call.output, channel.peer, channel.moved, source, size)
    channel.moved += size
    if has_fifo and fifo.room < channel.size:
        _receipts(envelope, channel.reader + 1)[channel.reader].value = channel.moved
    if channel.moved == channel.size:
        channel.passage = Passage.DONE
    elif channel.buffer:
        expect_remote(state, exchange, channel)
    return True

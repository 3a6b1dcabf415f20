"""One rank's own state."""

from ringcoll.kernels.layouts.record import Record

MEMO_SETS, MEMO_WAYS = 128, 4  # with one way, two calls in a loop would often evict each other
METHODS = 32  # that can be compiled
# An array of a repeated call: one of its two buffers, or one that it makes for the result.
FIRST, SECOND, FRESH, NO_ARRAY = range(4)


class Request(Record):
    handle: int
    pending: int


class Argument(Record):
    """An operand as a fold kernel takes it."""

    address: int
    widening: int


class Event(Record):
    """A step that fired, for the trace."""

    step: int
    slice: int
    start_ns: int
    end_ns: int


class Memo(Record):
    """How to repeat the calls that have one key. Without a plan, it says that they need Python."""

    key: int
    plan: int = 0
    source: int = 0
    source_offset: int = 0
    target: int = 0
    target_offset: int = 0
    result: int = 0
    allocate: int = 0  # the Python function that makes a fresh result
    counter: int = 0  # the address of a count of the repeats


class Method(Record):
    """A Python method that has a compiled one in its place."""

    state_offset: int  # where its owner keeps an array that lies over the `State`
    function: int
    learner: int  # takes a key and then the function's arguments, and may leave a memo
    positional_buffers: int
    first_name: int = 0  # the interned names of the buffers
    second_name: int = 0


class State(Record):
    gate: int = 0  # while this is not zero, every call goes through Python
    busy: int = 0
    ended: int = 0  # the communicator has failed or closed
    memos: int = 0
    array_type: int = 0
    integer_types: int = 0  # this list and the next end in zero
    constant_types: int = 0
    text_type: int = 0
    list_type: int = 0
    tuple_type: int = 0
    tuple_header_bytes: int = 0
    none: int = 0
    true: int = 0
    false: int = 0
    supervisor: int = 0  # the Python function that takes over a stalled call

    alarm: int = 0  # a word that the host's ranks share: the first call that cannot finish, or zero
    desk: int = 0
    desks: int = 0
    desk_count: int = 0
    all_done: int = 0  # slices that every rank of the host is known to have finished
    bytes_to: int = 0
    heap: int = 0
    heap_bytes: int = 0
    copy: int = 0
    spins: int = 0
    yield_ns: int = 0
    poll_ns: int = 0
    events: int = 0
    event_count: int = 0
    event_limit: int = 0  # zero unless tracing

    call: int = 0
    chain: int = 0
    plan: int = 0
    input: int = 0
    output: int = 0
    # Slices are numbered on from call to call.
    first_slice: int = 0
    started: int = 0
    finished: int = 0
    end_slice: int = 0
    idle_since_ns: int = 0
    lent: int = 0  # peers read this rank's arrays in this call, so it must outstay them
    borrowed: int = 0

    # On emulated links:
    round: int = 0
    round_start_ns: int = 0
    clock_ns: int = 0  # when the latest step was due
    entered_ns: int = 0
    paced_ns: int = 0  # wall time in all calls
    late_ns: int = 0  # the part of it by which they ended after they were due

    remote: int = 0  # some peer is reached through MPI
    may_poll: int = 0  # MPI may be called from the running thread
    mpi_error: int = 0
    comm: int = 0
    byte_type: int = 0
    any_source: int = 0
    tag_limit: int = 0
    isend: int = 0
    issend: int = 0
    irecv: int = 0
    test: int = 0
    iprobe: int = 0
    flag: int = 0  # MPI writes a C int to this address, and its status after it

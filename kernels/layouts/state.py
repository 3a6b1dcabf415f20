"""One rank's own state, for one communicator."""

from ringcoll.kernels.layouts.record import Record

WAIT, IS_COMPLETED, DRAIN, ATTEND, WAKE, RELEASE = range(6)  # what Python may ask of a queue
BOUNCE_BYTES = 16 << 10  # a strided array is folded in parts of this size, which stay in the first cache


class Event(Record):
    """A step that fired, for the trace."""

    step: int
    slice: int
    start_ns: int
    end_ns: int


class Pacing(Record):
    """On emulated links."""

    round: int = 0
    next_ns: int = 0  # when the first step that is known falls due
    round_start_ns: int = 0
    clock_ns: int = 0  # when the latest step was due
    entered_ns: int = 0
    paced_ns: int = 0  # wall time in all calls
    late_ns: int = 0  # the part of it by which they ended after they were due


class MpiLink(Record):
    remote: int  # some peer is reached through MPI
    comm: int  # the private communicator if so, and otherwise any, to probe
    probe_source: int
    probe_tag: int
    byte_type: int
    isend: int
    issend: int
    irecv: int
    test: int
    iprobe: int
    flag: int  # MPI writes a C int to this address, and its status after it
    only_thread: int  # the one that may call MPI, or zero if all may
    may_poll: int = 1  # from the running thread
    error: int = 0


class Waiting(Record):
    """How a rank waits: it spins, then yields, then sleeps."""

    spins: int
    yield_ns: int
    poll_ns: int  # how long a wait on shared memory goes before it lets MPI progress
    has_windows: int = 0  # a program may count on a barrier to have served the one-sided requests made before it
    idle_since_ns: int = 0
    is_wanted: int = 0  # a caller wants to take over from the background thread


class Hooks(Record):
    """The Python functions that compiled code calls. `api/dispatch.py` describes them."""

    plan: int = 0
    look: int = 0
    fail: int = 0
    refuse: int = 0
    check_usable: int = 0
    start_thread: int = 0
    observe: int = 0  # zero unless tracing or emulating


class Queue(Record):
    """The jobs that have not ended, oldest first. It changes only under the interpreter's lock."""

    first: int = 0
    last: int = 0
    spare: int = 0  # a chain of jobs to use again
    submitted: int = 0
    retired: int = 0
    worker: int = 0  # the thread that is running the first job
    caller: int = 0  # the thread that is in a synchronous call
    finishers: int = 0  # threads that are waiting for a job
    has_thread: int = 0
    background: int = 0  # the background thread, once it runs
    bell: int = 0  # the semaphore on which it sleeps
    is_watching: int = 0  # it wakes by itself before long
    is_stopping: int = 0
    is_listed: int = 0  # in the drop-in's chain of the states that may have requests
    next_listed: int = 0
    deferred: int = 0  # a handler's exception, for the drop-in to raise after the last job of its call


class State(Record):
    rank: int
    size: int
    ended: int  # the communicator has failed or closed
    plans: int
    queue: Queue
    waiting: Waiting

    # The running call. Slices are numbered on from call to call.
    number: int
    chain: int
    call: int
    plan: int
    input: int
    output: int
    first_slice: int
    started: int
    finished: int
    end_slice: int
    stage: int  # of a stream
    is_cold: int  # its arrays do not stay in this rank's share of the cache
    lent: int  # peers read this rank's arrays, so it must outstay them
    borrowed: int
    left_early: int
    began_ns: int

    memory: int  # the host's. Its first word is the alarm: the first call that cannot finish, or zero
    desk: int
    desks: int
    desk_count: int
    all_done: int  # slices that every rank of the host is known to have finished
    bytes_to: int
    heap: int
    heap_bytes: int
    pids: int  # by rank
    pull_error: int  # the errno of a pull that failed
    copy: int
    cold_bytes: int
    bounce: int
    events: int
    event_count: int
    event_limit: int  # zero unless tracing
    mpi: MpiLink
    hooks: Hooks
    pacing: Pacing

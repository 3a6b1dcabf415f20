"""What the drop-in's compiled methods keep of mpi4py's objects. Each is found by its MPI handle."""

from ringcoll.kernels.layouts.record import Record

PARAMETERS = ("sendbuf", "recvbuf", "op", "root", "recvcounts")  # `buf` is a `recvbuf`
SENDBUF, RECVBUF, MPI_OP, MPI_ROOT, RECVCOUNTS = range(len(PARAMETERS))

# A method's variant: how its buffers are described, and whether it returns a request.
EVEN, VECTOR, TYPED, NONBLOCKING = 0, 1, 2, 4
WAITS_FOR_ONE, WAITS_FOR_ALL, WAITS_FOR_SOME, TESTS = range(4)  # the kinds of a request's methods

# Where a call ran: on ringcoll, or on MPI for one of these reasons.
REASONS = (
    "",
    "an operation or datatype that only MPI has",
    "the communicator's first calls",
    "an inter-communicator, or ranks of another job",
    "persistent",
    "a neighbourhood collective",
    "nonblocking, between hosts or without MPI_THREAD_MULTIPLE",
    "objects, where MPI is as fast",
    "a wrong argument",
)
ACCELERATED, UNSUPPORTED, YOUNG, FOREIGN, PERSISTENT, NEIGHBOURHOOD, NO_THREAD, NO_GAIN, WRONG = range(len(REASONS))


class Datatype(Record):
    key: int
    next: int
    size: int
    extent: int
    strides: int  # zero if its items are end to end
    element: int  # if it can be reduced
    operations: int  # a bit for each that MPI defines on it
    is_inexact: int  # its reductions round, so they never go to MPI
    is_predefined: int


class Member(Record):
    """A communicator that the drop-in serves."""

    key: int
    next: int
    rank: int
    size: int
    owner: int  # its Python side
    tallies: int  # a row for each method, with one for each reason
    spared: int = 0  # an object with this handle that stays as it was
    state: int = 0  # zero until it is set up
    youth: int = 0  # the exact calls that it will still leave to MPI before that
    reason: int = 0  # why all its calls go to MPI
    has_requests: int = 0
    has_objects: int = 0
    moved_bytes: int = 0  # of pickles


class Dropin(Record):
    """There is one, and it is global."""

    members: int  # this and the next three are indexes
    datatypes: int
    datatypes_by_dtype: int
    operations: int
    datatypes_by_key: int  # a dict, by dtype or type code
    datatypes_by_format: int  # 128 addresses, by the buffer protocol's letter
    handle_offset: int  # in each of mpi4py's objects
    handle_mask: int
    serves_all: int  # a communicator that is not a member is made one
    is_timed: int
    in_place: int
    bottom: int
    byte: int
    use_mpi: int  # what a helper returns to leave a call to MPI
    integer_type: int
    datatype_type: int
    op_type: int
    request_type: int
    # `dropin/` has these.
    enrol: int
    set_up: int
    learn_datatype: int
    find_memory: int
    size_of: int
    refuse_root: int
    is_local_error: int
    note_failure: int
    raise_failure: int
    failures: int  # how many are waiting to be raised
    # MPI's functions for generalised requests, and a callback that does nothing.
    start_request: int
    complete_request: int
    succeed: int
    listed: int  # a chain of the states that may have requests

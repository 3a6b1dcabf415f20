"""What the compiled entry points keep of Python's objects."""

from ringcoll.kernels.layouts.call import Call, Run, Strides
from ringcoll.kernels.layouts.record import Record

METHODS = 192  # that can be compiled
MOST_AXES = 64
C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE = 0x1, 0x2, 0x400

# The parameters of `Communicator`'s collectives. `counts` is also `send_counts`.
PARAMETERS = ("x", "op", "root", "out", "counts", "recv_counts", "exclusive", "algorithm", "async_op")
X, OP, ROOT, OUT, SEND_COUNTS, RECV_COUNTS, EXCLUSIVE, ALGORITHM, ASYNC_OP = range(len(PARAMETERS))

# Why a call is refused. `api/refusals.py` has the words.
(
    BAD_ROOT, BAD_OPERATION, READ_ONLY, OTHER_TYPE, OTHER_SHAPE, OVERLAP, NO_AXIS, BAD_COUNTS, OTHER_TOTAL,
    OTHER_ROWS, INDIVISIBLE, TOO_THIN, OTHER_THREAD, COUNTS_DISAGREE, MISFIT, BEYOND_BUFFER, OTHER_BLOCK,
) = range(1, 18)  # fmt: skip
ANY_ROWS, SAME_SHAPE = -1, -2  # what `out` may have to have, besides a number of rows

# What a job returns, besides an object that it was given.
AS_GIVEN, NEW_ARRAY, NEW_BYTES, NEW_BYTES_LIST, MOVED_TO_FRONT = range(5)  # the last: MPI's reduce-scatter in place
NO_SCALAR, PYTHON_SCALAR, NUMPY_SCALAR = range(3)


class ArrayObject(Record):
    """The start of NumPy 2's PyArrayObject. `api/interpreter.py` checks it against real arrays."""

    references: int
    type: int
    data: int
    axes: int  # a C int, and padding
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int  # a C int, and padding


class Export(Record):
    """Py_buffer, which is part of CPython's stable ABI."""

    address: int
    exporter: int
    size: int
    item_bytes: int
    read_only_and_axes: int  # two C ints
    format: int
    shape: int
    strides: int
    suboffsets: int
    internal: int


class ExchangeTable(Record):
    """DLPack's DLPackExchangeAPI, in version 1."""

    version: int  # major and minor, as two C ints
    older: int
    allocate: int
    export_object: int
    import_object: int
    view_object: int  # fills a `Tensor`, which lasts while the object is unchanged


class Tensor(Record):
    """DLPack's DLTensor. Its strides count elements."""

    data: int
    device: int  # its type and number, as two C ints
    axes_and_type: int  # a C int, then a byte each for the type's code and bits, and two for its lanes
    shape: int
    strides: int
    offset: int


class View(Record):
    """A buffer that a job holds."""

    owner: int  # a reference that keeps it alive
    address: int
    element: int
    axes: int
    shape: int
    steps: int  # the strides, as NumPy has them
    copied_axes: int  # room for a shape and its steps, where the object's own are of no use
    flags: int
    size: int
    rows: int
    row_bytes: int
    strides: Strides
    run: Run
    export: Export


class Tally(Record):
    calls: int = 0
    size: int = 0
    time_ns: int = 0


class Job(Record):
    """A call from its arguments to its result. Its arrays of counts and of axes lie behind it."""

    next: int
    ticket: int
    stage: int
    has_news: int  # Python must look before the leg goes on
    owner: int  # this and the next four are references
    held: int
    result: int
    error: int
    handle: int  # where the call is asynchronous
    request: int  # an MPI request to complete at the end
    completer: int  # the C function that does so
    on_error: int  # the Python function that first hears of a failure
    makes: int
    scalar: int
    unit_bytes: int  # of what the caller's counts count
    values: int  # the arguments, while they are being checked
    method: int
    fault: int
    culprit: int  # the argument at fault
    wanted: int  # a number for the message
    matrix: int  # all ranks' counts
    spare_words: int
    call: Call
    source: View
    target: View
    census: Call  # the call that fills the matrix


class Method(Record):
    """A Python method that has a compiled one in its place."""

    entry: int
    kind: int
    function: int  # the one that it replaces
    names: int  # of its parameters, interned
    places: int  # where the entry wants each parameter's value
    parameter_count: int
    positional_count: int
    required: int  # a bit for each place that must be given
    variant: int = 0
    reason: int = 0  # why the drop-in always leaves it to MPI
    number: int = 0  # its row among the tallies
    helper: int = 0  # a Python function that does part of its work


class Interpreter(Record):
    """The objects that the entries compare with, and the functions that they call. There is one, and it is global."""

    none: int
    true: int
    false: int
    list_type: int
    tuple_type: int
    text_type: int
    array_type: int  # zero where NumPy's layout is not the one that is known
    int64: int
    int32: int
    scalar_types: int  # a set of Python's own
    generic_type: int  # the base of NumPy's
    void_type: int
    array_types: int  # a set of the subclasses that are mere arrays
    buffer_types: int  # a set of the types whose buffers may be taken as they are
    tensor_types: int  # a set of PyTorch's
    tensor_elements: int  # an index, by DLPack's type
    view_tensor: int  # a C function
    is_negated: int
    is_conjugate: int
    elements: int  # an index
    elements_by_value: int  # a dict, of addresses
    elements_by_format: int  # 128 addresses, by the buffer protocol's letter
    byte: int  # an element
    operations: int  # an index, by an object's address
    operations_by_value: int
    auto: int
    plan_only: int  # passed as `async_op`, it asks for the checks alone
    ringcoll_error: int
    make_array: int
    make_empty: int
    item_name: int
    # `api/interpreter.py` describes these.
    describe: int
    learn_element: int
    learn_operation: int
    overlaps: int
    # Where objects keep their slots.
    state_offset: int
    handle_type: int
    handle_owner: int
    handle_ticket: int
    handle_result: int
    handle_error: int
    handle_callbacks: int
    run_callbacks: int

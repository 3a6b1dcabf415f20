"""The C structures of CPython, NumPy, DLPack and PyTorch that compiled code reads."""

from collections.abc import Callable

from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Address, Borrowed, CInt, UInt8, UInt16

C_CONTIGUOUS, F_CONTIGUOUS, OWNS_DATA, WRITEABLE = 0x1, 0x2, 0x4, 0x400  # NumPy's flags
MOST_AXES = 64


class ObjectHeader(Record):
    """PyObject. `api/interpreter.py` checks it."""

    references: int
    type: Borrowed


class ArrayObject(Record):
    """NumPy 2's PyArrayObject. `api/interpreter.py` checks it against real arrays."""

    references: int
    type: Address
    data: Address
    axes: CInt
    shape: Address
    strides: Address
    base: Borrowed | None
    dtype: Borrowed
    flags: CInt
    weak_references: Address
    buffer_info: Address
    handler: Borrowed | None  # the capsule of the allocator that its data is from


class Export(Record):
    """Py_buffer."""

    address: Address
    exporter: Borrowed | None
    size: int
    item_bytes: int
    is_read_only: CInt
    axes: CInt
    format: Address
    shape: Address
    strides: Address
    suboffsets: Address
    internal: Address


class Format(Record):
    """The start of a buffer's format."""

    first: UInt8
    second: UInt8


class Tensor(Record):
    """DLPack's DLTensor. Its strides count elements."""

    data: Address
    device_type: CInt
    device_number: CInt
    axes: CInt
    code: UInt8
    bits: UInt8
    lanes: UInt16
    shape: Address
    strides: Address
    offset: int


class Storage(Record):
    """The start of PyTorch's StorageImpl. `runtime/memory/sharing.py` checks it, and the next two."""

    methods: Address
    references: int
    data: Address
    deleter: Address  # the function that is given `context` to free the data
    context: Address
    device: int
    size: int


class TensorBody(Record):
    """The start of PyTorch's TensorImpl."""

    methods: Address
    references: int
    storage: Storage | None


class TensorObject(Record):
    """The start of a `torch.Tensor`."""

    references: int
    type: Address
    body: TensorBody


class ExchangeTable(Record):
    """DLPack's DLPackExchangeAPI, in version 1."""

    major: CInt
    minor: CInt
    older: Address
    allocate: Address
    export_object: Address
    import_object: Address
    view_object: Callable[[Borrowed, Tensor], CInt] | None  # the tensor lasts while the object is unchanged


class ExceptionClasses(Record):
    """The classes that compiled code may raise and catch."""

    by_name: Borrowed  # a dict

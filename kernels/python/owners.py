"""Finds what owns a buffer's memory, and has that owner tell ringcoll when it frees the memory."""

from ringcoll.kernels.dialect.builtins import clear, rows, view
from ringcoll.kernels.dialect.exceptions import PyObject_GetAttrString
from ringcoll.kernels.dialect.functions import with_gil
from ringcoll.kernels.dialect.machine import object_address
from ringcoll.kernels.dialect.types import Borrowed
from ringcoll.kernels.layouts.cpython import OWNS_DATA, ArrayObject, TensorObject
from ringcoll.kernels.layouts.python import Buffer, Element
from ringcoll.kernels.layouts.sharing import Owner
from ringcoll.kernels.python.capi import Py_IncRef, PyLong_AsLong
from ringcoll.kernels.python.objects import PYTHON, find, has_type_in, is_instance
from ringcoll.kernels.sharing.pages import SHARING


@with_gil
def _read_array(owner: Owner, array: ArrayObject) -> bool:
    owner.array, owner.data, owner.is_followed = array, array.data, array.handler is SHARING.handler
    listing = find(PYTHON.elements, int(object_address(array.dtype)))
    if listing:
        owner.size = view(Element, listing.record).item_bytes
    else:
        owner.size = PyLong_AsLong(PyObject_GetAttrString(array.dtype, "itemsize"))
    for length in rows(int, array.shape, array.axes):
        owner.size *= length
    return owner.is_followed or array.handler is SHARING.usual_handler


@with_gil
def _read_storage(owner: Owner, tensor: Borrowed) -> bool:
    storage = owner.storage = view(TensorObject, object_address(tensor)).body.storage
    if not storage or storage.context != storage.data:
        return False
    owner.data, owner.size, owner.is_followed = storage.data, storage.size, storage.deleter == SHARING.deleter
    return owner.is_followed or storage.deleter == SHARING.usual_deleter


@with_gil
def find_owner(owner: Owner, buffer: Buffer) -> bool:
    """Returns False unless the memory is an array's from NumPy's allocator, or a tensor's from PyTorch's."""
    value, array_type = buffer.owner or buffer.export.exporter, PYTHON.array_type
    clear(owner)
    while value and array_type and is_instance(value, array_type):
        array = view(ArrayObject, object_address(value))
        if array.flags & OWNS_DATA:
            return _read_array(owner, array)
        value = array.base
    if value and SHARING.deleter and has_type_in(value, PYTHON.tensor_types):
        return _read_storage(owner, value)
    return False


@with_gil
def follow(owner: Owner) -> None:
    array, storage = owner.array, owner.storage
    if storage:
        storage.deleter = SHARING.deleter
    elif array and not owner.is_followed:  # NumPy's own handler is never freed, so its count does not matter
        Py_IncRef(SHARING.handler)
        array.handler = SHARING.handler

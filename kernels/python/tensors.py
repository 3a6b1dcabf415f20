"""Reads a PyTorch tensor with no Python, through the C function that DLPack has for that."""

from ringcoll.kernels.dialect.builtins import call, on_stack, rows, view
from ringcoll.kernels.dialect.exceptions import is_exception, take_error
from ringcoll.kernels.dialect.functions import with_gil
from ringcoll.kernels.dialect.types import Borrowed, Raised
from ringcoll.kernels.layouts.cpython import MOST_AXES, Tensor
from ringcoll.kernels.layouts.python import Buffer, Element
from ringcoll.kernels.python.jobs import axes_of
from ringcoll.kernels.python.objects import PYTHON, find, has_type_in

_CPU, _COMPLEX = 1, 5


@with_gil
def read_tensor(buffer: Buffer, value: Borrowed) -> bool:
    """Returns False unless it is a dense CPU tensor of a known type that holds its values."""
    tensor = on_stack(Tensor)
    if not has_type_in(value, PYTHON.tensor_types):
        return False
    if PYTHON.view_tensor(value, tensor):
        error: Raised = take_error()
        if is_exception(error, "Exception"):  # Python meets that again, and says what to pass instead
            return False
        raise error
    if call(PYTHON.is_negated, value) is not PYTHON.false:
        return False
    if tensor.code == _COMPLEX and call(PYTHON.is_conjugate, value) is not PYTHON.false:
        return False
    listing, axes = find(PYTHON.tensor_elements, tensor.code | tensor.bits << 8), tensor.axes
    if not (listing and tensor.data) or tensor.device_type != _CPU or tensor.lanes != 1 or axes > MOST_AXES:
        return False
    buffer.element, buffer.is_writable = view(Element, listing.record), True
    buffer.side.address = tensor.data + tensor.offset
    buffer.shape, buffer.steps = axes_of(buffer)[:axes], axes_of(buffer)[axes : 2 * axes]
    for axis in range(axes):
        buffer.shape[axis] = rows(int, tensor.shape, axes)[axis]
        buffer.steps[axis] = rows(int, tensor.strides, axes)[axis] * buffer.element.item_bytes
    return True

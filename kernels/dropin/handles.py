"""The drop-in's static record, and the MPI handles in mpi4py's objects."""

from ringcoll.kernels.dialect.builtins import rows, view
from ringcoll.kernels.dialect.functions import compiled, inlined, static, with_gil
from ringcoll.kernels.dialect.machine import object_address
from ringcoll.kernels.dialect.types import Address, Borrowed
from ringcoll.kernels.layouts.dropin import Dropin
from ringcoll.kernels.layouts.transport import Flag, MpiHandle

DROPIN = static(Dropin)


@inlined
@compiled
def handle_at(address: Address) -> MpiHandle:
    return view(Flag, address).value & 0xFFFFFFFF if DROPIN.mpi.handle_bytes == 4 else rows(int, address, 1)[0]


@inlined
@with_gil
def handle_of(value: Borrowed) -> MpiHandle:
    return handle_at(object_address(value) + DROPIN.handle_offset)

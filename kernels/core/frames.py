"""Where a slice's data lies in the host's memory."""

from ringcoll.kernels.dialect.builtins import view
from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.plan import Plan, Pool
from ringcoll.kernels.layouts.shared import Header
from ringcoll.kernels.layouts.state import State


@compiled
def frame_of(pool: Pool, number: int) -> Address:
    """The staging memory of the slice with this number."""
    return pool.frames + (number & pool.frame_mask) * pool.frame_bytes


@compiled
def frame_index(plan: Plan, number: int) -> int:
    return number & plan.binding.pool.frame_mask


@compiled
def header_of(plan: Plan, number: int, region: int) -> Header:
    return view(Header, frame_of(plan.binding.pool, number) + plan.regions[region].offset)


@compiled
def stamp_of(state: State, number: int) -> int:
    return state.chain ^ number


@compiled
def in_heap(state: State, address: Address) -> bool:
    return 0 <= address - state.heap < state.heap_bytes

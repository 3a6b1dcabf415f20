"""Copies between a buffer that has gaps, or the other byte order, and a flat run of bytes."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, copy_fixed, copy_swapped, memcpy, quotient, remainder
from ringcoll.kernels.executor.records import axis_at, run_at, strides_at


@compiled
def _copy_numbers_swapped(target: int, source: int, size: int, unit: int) -> None:
    end = size + target
    while target < end:
        if unit == 8:
            copy_swapped(target, source, 8)
        elif unit == 4:
            copy_swapped(target, source, 4)
        elif unit == 2:
            copy_swapped(target, source, 2)
        else:
            copy_swapped(target, source, 16)
        target, source = target + unit, source + unit


@compiled
def _copy_items(target: int, target_step: int, source: int, source_step: int, size: int, count: int, swap: int) -> None:
    if swap:
        for item in range(count):
            _copy_numbers_swapped(target + item * target_step, source + item * source_step, size, swap)
    elif size == 8:
        for item in range(count):
            copy_fixed(target + item * target_step, source + item * source_step, 8)
    elif size == 4:
        for item in range(count):
            copy_fixed(target + item * target_step, source + item * source_step, 4)
    elif size == 16:
        for item in range(count):
            copy_fixed(target + item * target_step, source + item * source_step, 16)
    else:
        for item in range(count):
            memcpy(target + item * target_step, source + item * source_step, size)


@compiled
def _copy_runs(strides: Any, address: int, inside: int, size: int, count: int, flat: int, to_flat: bool) -> None:
    """Copy `size` bytes, from `inside` on, of each of `count` items along the innermost axis."""
    low, high, stride = 0, strides.run_count - 1, axis_at(strides.axes, 0).stride
    while low < high:  # find the run that holds the first byte
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if run_at(strides.runs, middle).end <= inside else (low, middle)
    done = 0
    while done < size:
        run, start = run_at(strides.runs, low), run_at(strides.runs, low - 1).end if low else 0
        length = min(run.end - inside - done, size - done)
        spread = address + run.offset + inside + done - start
        if to_flat:
            _copy_items(flat + done, size, spread, stride, length, count, strides.swap_bytes)
        else:
            _copy_items(spread, stride, flat + done, size, length, count, strides.swap_bytes)
        low, done = low + 1, done + length


@compiled
def copy_strided(layout: int, base: int, offset: int, flat: int, size: int, to_flat: bool) -> None:
    """Copy `size` bytes of a buffer to or from `flat`. `offset` counts its bytes in order, without the gaps."""
    strides = strides_at(layout, 0)
    item, inside = quotient(offset, strides.item_bytes), remainder(offset, strides.item_bytes)
    while size > 0:
        address, rest, left = base, item, 0
        for index in range(strides.axis_count):
            axis = axis_at(strides.axes, index)
            position, rest = (
                (rest, 0) if rest < axis.length else (remainder(rest, axis.length), quotient(rest, axis.length))
            )
            address += position * axis.stride
            left = left or axis.length - position
        length = min(strides.item_bytes - inside, size)
        count = min(left, quotient(size, length)) if length == strides.item_bytes else 1
        _copy_runs(strides, address, inside, length, count, flat, to_flat)
        item, inside, flat, size = item + count, 0, flat + length * count, size - length * count

"""The kernels alone, for this processor and for one with no vector extensions."""

import ctypes
import platform

import llvmlite.binding as llvm
import numpy as np
import pytest
from oracle import HALVES, KINDS, assert_equal, inputs, reduced

from ringcoll.kernels import cache
from ringcoll.kernels.build.objects import optimise
from ringcoll.kernels.dialect.records import joined
from ringcoll.kernels.layouts.memory import Argument
from ringcoll.kernels.operations import conversion_for, kernel_for
from ringcoll.kernels.reductions.vector import define
from ringcoll.kernels.target import target_machine


def run_kernel(address, sources, targets, divisor):
    table = joined(Argument(array.ctypes.data, array.dtype == np.float32) for array in (*sources, *targets))
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 4)(address)
    kernel(table, len(sources), len(targets), len(targets[0]), divisor)


@pytest.mark.parametrize(("dtype", "op"), KINDS, ids=str)
def test_every_length_of_tail_and_nothing_beyond(dtype, op):
    for count in (0, 1, 7, 33, 255, 256, 613):
        arrays = inputs(3, count, dtype, op)
        expected, other = reduced(arrays, op), np.ones(count + 1, dtype)
        run_kernel(cache.symbol(kernel_for(dtype.name, op)), list(arrays), [arrays[1], other[:count]], divisor=3)
        assert_equal(arrays[1], expected)
        assert_equal(other, np.append(expected, np.ones(1, dtype)))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("processor", ["", "generic"])
def test_conversions_match_numpy_for_every_16_bit_value(dtype, processor, monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", processor)
    symbol, (machine, _) = kernel_for(dtype.name, "sum"), target_machine()
    engine = llvm.create_mcjit_compiler(optimise(define([symbol])), machine)
    engine.finalize_object()
    address = engine.get_function_address(symbol)
    narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = np.empty(1 << 16, np.float32)
    run_kernel(address, [narrow], [wide], divisor=0)
    assert np.array_equal(wide, narrow.astype(np.float32), equal_nan=True)
    near_ties = [wide.view(np.uint32) + offset for offset in (0, 0xFFF, 0x1000, 0x1001, 0x7FFF, 0x8000, 0x8001)]
    noise = np.random.default_rng(0).integers(0, 1 << 32, 1 << 18, np.uint32)
    floats = np.concatenate([*near_ties, noise]).view(np.float32)
    rounded = np.empty(len(floats), dtype)
    run_kernel(address, [floats], [rounded], divisor=1)
    with np.errstate(all="ignore"):
        expected, numbers = floats.astype(dtype), ~np.isnan(floats)
        assert np.array_equal(np.isnan(rounded), ~numbers)
    assert np.array_equal(rounded.view(np.uint16)[numbers], expected.view(np.uint16)[numbers])


@pytest.mark.parametrize("total", ["float32", "float64"])
@pytest.mark.parametrize("count", [1, 33, 256, 613])
def test_int8_blocks_match_numpy_and_touch_nothing_beyond(total, count):
    def convert(verb, target, source, last):
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(cache.symbol(conversion_for(verb, "int8", total)))
        kernel(target.ctypes.data, source.ctypes.data, count, last)

    values = np.random.default_rng(count).normal(size=count).astype(total)
    blocks = np.split((values / 3).astype(np.float32), range(256, count, 256))
    scales = [abs(block).max() / np.float32(127) for block in blocks]
    stored, sums = np.full(count + 4 * len(blocks) + 1, 99, np.int8), np.ones(count + 1, total)
    convert("write", stored, values, 3)
    convert("read", sums, stored, 1)
    rounded = np.concatenate([np.rint(block / scale) * scale for block, scale in zip(blocks, scales)])
    assert_equal(sums, np.append(rounded, np.float32(0)).astype(total) + 1)
    assert stored[-1] == 99


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_the_sum_uses_packed_instructions():
    machine, _ = target_machine()
    assert "addps" in machine.emit_assembly(optimise(define(["reduce_float32_sum"])))

import platform
import sys

import pytest
from launch import run, succeeded

ASSEMBLY = """
import llvmlite.binding as llvm
from ringcoll.kernels.build import objects, units
from ringcoll.kernels.target import target_machine
module = objects.optimise(llvm.parse_bitcode(units.compile_unit("ringcoll.kernels.memory.copies")))
print(target_machine()[0].emit_assembly(module))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it looks for x86 instructions")
def test_non_temporal_stores_and_their_fence_survive_the_optimiser():
    assembly = succeeded(run(sys.executable, "-c", ASSEMBLY))
    assert "movnt" in assembly and "sfence" in assembly

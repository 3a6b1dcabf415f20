import platform
import sys

import pytest
from launch import run, succeeded

ASSEMBLY = """
from ringcoll.kernels import build
from ringcoll.kernels.executor.copies import copy_lines
from ringcoll.kernels.target import target_machine
def entry(target, source, size, streams):
    copy_lines(target, source, size, streams > 0)
    return 0
machine, _ = target_machine()
print(machine.emit_assembly(build._entries(machine, [entry])))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it looks for x86 instructions")
def test_streaming_stores_survive_the_optimiser():
    assert "movnt" in succeeded(run(sys.executable, "-c", ASSEMBLY, NUMBA_OPT=0))

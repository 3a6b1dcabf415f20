"""Optimises LLVM modules, and makes machine code of them."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from ringcoll.kernels import image
from ringcoll.kernels.dialect.functions import CHECKED
from ringcoll.kernels.target import target_machine


@cache
def _machine() -> Any:
    return target_machine(is_linked=CHECKED or image.IS_MAPPED)[0]


def new_module() -> Any:
    module = ir.Module()
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    return module


def keep_frame(function: Any) -> None:
    """Have a debugger or a profiler find this function on the stack, and its caller behind it."""
    set.update(function.attributes, ["noinline", "uwtable", '"frame-pointer"="all"', '"disable-tail-calls"="true"'])


def optimise(module: Any) -> Any:
    tuning = llvm.create_pipeline_tuning_options(speed_level=1 if CHECKED else 2)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # the loops that matter are vector code already
    builder = llvm.create_pass_builder(_machine(), tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def _as_library(code: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.o").write_bytes(code)
        try:
            subprocess.run(["cc", "-shared", "-Wl,-Bsymbolic", "code.o", "-o", "code.so"], cwd=folder, check=True)
        except FileNotFoundError:
            sys.exit("RINGCOLL_DEBUG=1 links a shared library, and needs a C compiler as `cc` for that")
        return Path(folder, "code.so").read_bytes()


def loadable(module: Any) -> Any:
    """What `image.load` takes, or in the checked build a shared library."""
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm."):
            function.add_function_attribute("nonlazybind")  # so it is called through its address, with no stub
    code = _machine().emit_object(optimise(module))
    return _as_library(code) if CHECKED else image.lay_out(code)

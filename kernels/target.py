"""The processor that code is compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it, as in Numba."""

import os
from typing import Any

import llvmlite.binding as llvm


def processor() -> tuple[str, str]:
    """Its name and its features."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = "" if name else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), os.environ.get("NUMBA_CPU_FEATURES", features)


def target_machine(is_linked: bool = False) -> tuple[Any, str]:
    """An LLVM target machine for it, and its features. Code that `is_linked` as one piece uses short addresses."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    model = {"reloc": "pic", "codemodel": "small"} if is_linked else {"jit": True}
    return target.create_target_machine(cpu=name, features=features, opt=3, **model), features

"""Loads the compiled code, and has it compiled first if this host has no good copy."""

import ctypes
import marshal
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ringcoll.errors import RingcollError, notice
from ringcoll.kernels import image, store

MARK = b"\0ringcoll kernels\0"  # the build's output follows this, as a site's start-up files may have printed first
_KEPT = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")  # they name the target, and are part of the file's name
_PROCESSOR_FIELDS = ("model name", "flags", "Features", "CPU part")
_SOURCES = Path(__file__).parent
# Two images, so that a job on real hosts waits for no simulator, and a simulation for no executor.
_PARTS = {"kernels": ("the kernels", "up to a minute"), "graphs": ("the simulator", "a few seconds")}
_loading = threading.Lock()  # two threads would each load the code, and one copy would be freed while in use


class Kernels(NamedTuple):
    """`turn_bytes` was measured when they were built. `rates.py` says what it is."""

    find: Callable[[str], int]
    turn_bytes: int


def _version_of(package: str) -> bytes:
    """The file that holds it. Importing the package, or `importlib.metadata`, would slow every rank's start."""
    spec = PathFinder.find_spec(package)  # not by `sys.modules`, where a program may have blocked it
    return Path(spec.origin).with_name("_version.py").read_bytes() if spec and spec.origin else b""


def _processor() -> list[str]:
    lines = [os.uname().machine, *(os.environ.get(name, "") for name in _KEPT)]
    with suppress(OSError), open("/proc/cpuinfo") as file:
        return lines + [line for line in takewhile(str.strip, file) if line.startswith(_PROCESSOR_FIELDS)]
    return [*lines, os.uname().nodename]


def file_name(part: str = "kernels") -> str:
    """The cached file's name. It changes with the part's source, the compilers and the processor."""
    tools = _version_of("numba"), _version_of("llvmlite"), _processor()
    return f"{part}-{store.digest_of([_SOURCES], *tools, but='graphs' if part == 'kernels' else '')}.o"


def _compile(part: str = "kernels") -> bytes:
    import subprocess

    what, duration = _PARTS[part]
    notice(f"compiling {what} for this processor; this happens once, and takes {duration}")
    paths = [str(_SOURCES.parent.parent), *filter(None, sys.path)]
    # A user's Numba switches are for the user's code. They come from variables, or from a file in the current folder.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_") or name in _KEPT}
    variables["NUMBA_OPT"] = "0"  # the build optimises once, at its end
    variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    command = [sys.executable, "-P", "-m", "ringcoll.kernels.build", part]
    done = subprocess.run(command, env=variables, cwd=_SOURCES, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RingcollError(f"compiling the kernels failed:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout.partition(MARK)[2]


@cache
def _load() -> Kernels:
    code, turn_bytes = marshal.loads(store.fetch(file_name(), _compile))
    return Kernels(image.load(code), turn_bytes)


def kernels() -> Kernels:
    with _loading:
        return _load()


def address_of(symbol: str) -> int:
    """The address of a compiled entry or kernel."""
    return kernels().find(symbol)


@cache
def load_graphs() -> Callable[[str], int]:
    return image.load(marshal.loads(store.fetch(file_name("graphs"), partial(_compile, "graphs"))))


def run_on_graph(entry: str, *records: ctypes.Structure) -> int:
    """Call an entry of `graphs/` with the addresses of these records."""
    with _loading:
        address = load_graphs()(entry)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(records))(address)(*map(ctypes.addressof, records))

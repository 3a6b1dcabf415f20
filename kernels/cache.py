"""Loads the compiled code, and has it compiled first if this host has no good copy."""

import fcntl
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ringcoll.errors import RingcollError, notice
from ringcoll.kernels.target import processor, target_machine

_CHECKSUM_BYTES = 32
_KEPT = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")  # they name the target, and are part of the file's name
_SOURCES = Path(__file__).parent
_loading = threading.Lock()  # two threads would each load the code, and one copy would be freed while in use


def folders() -> Iterator[Path]:
    """Where the cache may be, in order. A read-only home still leaves the temporary folder."""
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        if os.environ.get(variable):
            yield Path(os.environ[variable], "ringcoll")
            break
    else:
        with suppress(RuntimeError):  # the user may have no home
            yield Path.home() / ".cache" / "ringcoll"
    with suppress(OSError):
        yield Path(tempfile.gettempdir(), f"ringcoll-{os.getuid()}")
    yield Path("/dev/shm", f"ringcoll-{os.getuid()}")


def _numba_version() -> bytes:
    """The file that holds it. Importing Numba, or `importlib.metadata`, would slow every rank's start."""
    spec = PathFinder.find_spec("numba")  # not by `sys.modules`, where a program may have blocked it
    return Path(spec.origin).with_name("_version.py").read_bytes() if spec and spec.origin else b""


def file_name() -> str:
    """The cached file's name. It changes with any file under `kernels/`, the compilers and the processor."""
    digest = hashlib.sha256(repr((llvmlite.__version__, _numba_version(), processor())).encode())
    for source in sorted(_SOURCES.rglob("*.py")):
        digest.update(source.read_bytes())
    return f"kernels-{digest.hexdigest()[:24]}.o"


def is_trusted(folder: Path) -> bool:
    """The file is run as code, so a folder that a stranger could have filled is passed over."""
    status = folder.stat()
    return {status.st_uid, folder.lstat().st_uid} <= {0, os.getuid()} and not status.st_mode & 0o002


def read(path: Path) -> bytes | None:
    """The object code in a cached file, or None if it is absent or damaged."""
    try:
        content = path.read_bytes() if is_trusted(path.parent) else b""
    except OSError:
        return None
    code = content[_CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == content[:_CHECKSUM_BYTES] else None


def _compile() -> bytes:
    notice("compiling the kernels for this processor; this happens once, and takes about a minute")
    paths = [str(_SOURCES.parent.parent), *filter(None, sys.path)]
    # A user's Numba switches are for the user's code. They come from variables, or from a file in the current folder.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_") or name in _KEPT}
    variables["NUMBA_OPT"] = "0"  # the build optimises once, at its end
    variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths))
    command = [sys.executable, "-P", "-m", "ringcoll.kernels.build"]
    done = subprocess.run(command, env=variables, cwd=_SOURCES, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RingcollError(f"compiling the kernels failed:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout[done.stdout.index(b"\x7fELF") :]  # a site's start-up files may have printed first


def _compile_into(path: Path) -> bytes:
    """One process compiles. The others sleep on the lock, and then find its file."""
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        code = read(path)
        if code is None:
            code = _compile()
            draft = path.with_suffix(f".{os.getpid()}")
            with suppress(OSError):  # a full disk costs another compile, not the run
                draft.write_bytes(hashlib.sha256(code).digest() + code)
                draft.replace(path)
            draft.unlink(missing_ok=True)
        return code


def _object_code() -> bytes:
    name = file_name()
    for folder in folders():
        if code := read(folder / name):
            return code
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if is_trusted(folder):
                return _compile_into(folder / name)
    return _compile()


@cache
def _engine() -> Any:
    machine, _ = target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code()))
    engine.finalize_object()
    return engine


@cache
def address_of(symbol: str) -> int:
    """The address of a compiled entry or kernel."""
    with _loading:
        return _engine().get_function_address(symbol)

"""The system's programs that a cluster needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ringcoll.errors import RingcollError

INSTALL_MPI = 'install ringcoll with its `mpich` extra, as in: pip install ".[mpich]"'
_PACKAGES = {"ip": "iproute2", "tc": "iproute2", "unshare": "util-linux", "nsenter": "util-linux", "mount": "mount"}


def find(name: str) -> str:
    """Look beside the interpreter, then on PATH, then where only root's PATH looks."""
    folders = [str(Path(sys.executable).parent), *os.get_exec_path(), "/usr/sbin", "/sbin"]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    fix = f"install the package {_PACKAGES[name]}" if name in _PACKAGES else INSTALL_MPI
    raise RingcollError(f"a cluster needs the program {name}, which is not on PATH; {fix}")


def call(*command: str, script: str = "") -> str:
    """Run one step of the set-up, and give its output."""
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    if done.returncode:
        cause = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
        raise RingcollError(f"cannot make the cluster: {Path(command[0]).name} says: {cause}")
    return done.stdout

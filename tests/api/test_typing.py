"""The stub of the collectives: what a user's checker infers from it, and that it follows the real signatures."""

import ast
import subprocess
import sys

from launch import ROOT

PROGRAM = """
import array
from typing import Any, assert_type
import numpy as np
from numpy.typing import NDArray
from ringcoll import Communicator, Handle

def use(comm: Communicator, x: NDArray[np.float32], out: array.array[float], later: bool) -> None:
    assert_type(comm.all_reduce(x), NDArray[np.float32])
    assert_type(comm.all_reduce(x, "max", out=out), array.array[float])
    assert_type(comm.scan(len(x), exclusive=True), int)
    assert_type(comm.reduce(1.0, root=1), float | None)
    assert_type(comm.all_gather(out, counts="auto"), NDArray[Any])
    assert_type(comm.gather(x, async_op=True), Handle[NDArray[Any] | None])
    assert_type(comm.scatter(None, out=x, async_op=True).wait(), NDArray[np.float32])
    assert_type(comm.all_to_all(x, out=out, send_counts=[1, 2], async_op=True), Handle[array.array[float]])
    assert_type(comm.barrier(async_op=True), Handle[None])
    assert_type(comm.broadcast(x, async_op=later), Any)
    comm.scatter(x)  # type: ignore[call-overload]
    comm.reduce_scatter(x, counts=1)  # type: ignore[call-overload]
"""


def test_what_mypy_infers(tmp_path):
    """An ignored error that does not occur is an error too."""
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def signatures(suffix):
    module = ast.parse((ROOT / "ringcoll" / "api" / f"collectives{suffix}").read_text())
    (owner,) = (node for node in module.body if isinstance(node, ast.ClassDef))
    return {
        (method.name, *(parameter.arg for parameter in method.args.args), "*", *(p.arg for p in method.args.kwonlyargs))
        for method in owner.body
        if isinstance(method, ast.FunctionDef)
    }


def test_every_overload_has_the_parameters_of_its_method():
    assert signatures(".pyi") == signatures(".py")

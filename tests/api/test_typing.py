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
    assert_type(comm.all_reduce(x, algorithm="ring", async_op=False), NDArray[np.float32])
    assert_type(comm.reduce(x, algorithm="ring", async_op=True), Handle[NDArray[np.float32] | None])
    comm.barrier(algorithm=1)  # type: ignore[call-overload]
    comm.barrier(algoritm="ring")  # type: ignore[call-overload]
    comm.scatter(x)  # type: ignore[call-overload]
    comm.reduce_scatter(x, counts=1)  # type: ignore[call-overload]
"""


def test_what_mypy_infers(tmp_path):
    """An ignored error that does not occur is an error too."""
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def keys_of(name, classes):
    """Those of a `TypedDict` of the stub, with the ones that it inherits."""
    inherited = (key for base in classes[name].bases if base.id in classes for key in keys_of(base.id, classes))
    return {*inherited, *(field.target.id for field in classes[name].body)}


def signatures(suffix):
    module = ast.parse((ROOT / "ringcoll" / "api" / f"collectives{suffix}").read_text())
    classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
    found = set()
    for method in classes["Collectives"].body:
        if isinstance(method, ast.FunctionDef):
            keywords = {parameter.arg for parameter in method.args.kwonlyargs}
            if options := method.args.kwarg:
                keywords |= keys_of(options.annotation.slice.id, classes)
            found.add((method.name, *(parameter.arg for parameter in method.args.args), "*", *sorted(keywords)))
    return found


def test_every_overload_has_the_parameters_of_its_method():
    assert signatures(".pyi") == signatures(".py")

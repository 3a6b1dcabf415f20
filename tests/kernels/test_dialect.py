"""The build refuses what C's types would, and names the line. `raise`, `try` and references act as Python's do."""

import ctypes
import shutil
import sys
from importlib import import_module
from itertools import count
from textwrap import dedent

import llvmlite.binding as llvm
import pytest

from ringcoll.kernels import operations
from ringcoll.kernels.build import sources
from ringcoll.kernels.build.errors import BuildError
from ringcoll.kernels.build.units import compile_unit
from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.layouts.cpython import ExceptionClasses
from ringcoll.kernels.reductions.vector import define
from ringcoll.kernels.target import target_machine

HEAD = """\
from ringcoll.kernels.dialect.builtins import call, own, view
from ringcoll.kernels.dialect.functions import compiled, entry, with_gil
from ringcoll.kernels.dialect.libc import free, malloc, memcpy
from ringcoll.kernels.dialect.types import Address, Borrowed, Owned, Raised
from ringcoll.kernels.layouts.call import Need, Outcome, Task
from ringcoll.kernels.layouts.python import Job
from ringcoll.kernels.python.capi import PyList_New, PyLong_AsLong
"""
NUMBERS = count()


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    def write(text):
        name = f"sample_{next(NUMBERS)}"
        (tmp_path / f"{name}.py").write_text(HEAD + dedent(text))
        monkeypatch.syspath_prepend(tmp_path)
        return import_module(name).__name__

    return write


MISTAKES = {
    "releasing malloc's memory": ("with_gil", "job.result = malloc(8)", "cannot store Address in Job.result"),
    "freeing an object": ("with_gil", "free(value)", "free takes Address as memory, not Borrowed"),
    "an object as a job": ("with_gil", "view(Job, value)", "only an address can be viewed"),
    "an unknown field": ("with_gil", "job.task.tickte = 1", "Task has no field 'tickte'"),
    "a missing argument": ("with_gil", "memcpy(job.scratch, job.scratch)", r"memcpy takes \(target, source, size\)"),
    "a borrowed reference kept": ("with_gil", "job.result = value", "cannot store Borrowed in Job.result"),
    "an owned one left dangling": ("with_gil", "job.source.value = PyList_New(0)", "would outlive this reference"),
    "another enum's member": ("with_gil", "job.task.need = Outcome.DONE", "cannot store Outcome in Task.need"),
    "two enums compared": ("with_gil", "job.makes == Need.ROOM", "cannot compare Makes with Need"),
    "a number as a pointer": ("with_gil", "job.task.next = 0", "cannot store .* in Task.next"),
    "an object in the core": ("compiled", "job.task.ticket = 1 if job.result else 0", "this needs the GIL"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_fails_the_build_at_its_line(module_of, mistake):
    decorator, line, reason = MISTAKES[mistake]
    parameters = "job: Job, value: Borrowed" if decorator == "with_gil" else "job: Job"
    name = module_of(f"@{decorator}\ndef wrong({parameters}) -> None:\n    job.arena_count = 0\n    {line}\n")
    with pytest.raises(BuildError, match=rf"{name}\.py:{HEAD.count(chr(10)) + 4}: .*{reason}"):
        compile_unit(name)


def test_an_operation_with_no_kernel_fails_the_build(monkeypatch):
    monkeypatch.setitem(operations.OPERATIONS, "gcd", operations.Operation(operations.INTEGERS, 0))
    with pytest.raises(BuildError, match=r"kernels/reductions/combining\.py:\d+: the operation 'gcd' has no kernel"):
        define([operations.kernel_for("int32", "gcd")])


FLOW = """
@with_gil
def _inner(step: Borrowed, turn: int) -> Owned:
    try:
        first = call(step, "body", turn)
        if turn == 1:
            return first
    except KeyError as error:
        call(step, "handler", error)
        if turn == 2:
            raise ValueError(f"turn {turn} met {error!r}")
    else:
        call(step, "else", first)
    finally:
        call(step, "finally", turn)
    return call(step, "end", turn)


@entry
@with_gil
def flow(step: Borrowed, turns: int) -> Owned:
    oldest = result = own(step)
    for turn in range(turns):
        try:
            result = _inner(step, turn)
            if turn == 0:
                oldest = result
        except (OSError, ValueError) as error:
            call(step, "outer", error)
    return call(step, "last", oldest, result)
"""


def test_exceptions_and_references_behave_as_in_the_interpreter(module_of):
    """Each run fails at another call, with each class. The same source, run by Python, is the oracle."""
    name, machine = module_of(FLOW), target_machine()[0]
    module = llvm.parse_bitcode(compile_unit(name))
    module.link_in(llvm.parse_bitcode(compile_unit("ringcoll.kernels.dialect.exceptions")))
    engine, classes = llvm.create_mcjit_compiler(module, machine), vars(import_module("builtins"))
    engine.finalize_object()
    ExceptionClasses.from_address(engine.get_global_value_address("static_ExceptionClasses")).by_name = classes
    native = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_int64)(engine.get_function_address("flow"))
    plain = vars(sys.modules[name])
    plain |= {"call": lambda f, *given: f(*given), "own": lambda value: value, "_inner": plain["_inner"].source}

    class Token(str):
        living = 0

        def __init__(self, text):
            Token.living += 1

        def __del__(self):
            Token.living -= 1

    def story(function, failing, kind):
        events = []

        def step(*given):
            events.append(repr(given))
            if len(events) == failing:
                raise kind(failing)
            return Token(f"token {len(events)}")

        try:
            return events, repr(function(step, 4))
        except BaseException as error:
            return events, repr(error)

    for failing in range(17):
        for kind in (KeyError, OSError, KeyboardInterrupt):
            assert story(native, failing, kind) == story(plain["flow"].source, failing, kind)
            assert Token.living == 0


def test_an_edit_rebuilds_only_the_files_that_depend_on_it(tmp_path, monkeypatch):
    root = shutil.copytree(sources._ROOT.resolve(), tmp_path / "kernels")
    monkeypatch.setattr(sources, "_ROOT", root)

    def digests():
        for cached in (sources._tree, sources._imports, sources._interface):
            cached.cache_clear()
        modules = sources.reached_from("ringcoll.kernels.dropin.methods")
        return {name: sources.digest(name, "ringcoll.kernels.build.units") for name in modules}

    def changed_by(file, old, new):
        before, text = digests(), (root / file).read_text()
        assert old in text
        (root / file).write_text(text.replace(old, new))
        return {name.removeprefix("ringcoll.kernels.") for name, digest in digests().items() if digest != before[name]}

    assert changed_by("core/frames.py", "state.chain ^ number", "number ^ state.chain") == {"core.frames"}
    assert changed_by("layouts/plan.py", "Frames that slices", "The frames that slices") == {"layouts.plan"}
    assert {"core.steps", "python.running"} <= changed_by("core/frames.py", "number: int", "turn: int")
    assert {"core.binder", "dropin.methods"} <= changed_by("layouts/plan.py", "    piece: int", "    piece: float")
    monkeypatch.undo()
    digests()


def test_a_record_refuses_a_default_that_it_would_not_heed():
    with pytest.raises(TypeError, match="is_on has a default other than zero"):

        class Switch(Record):
            is_on: bool = True

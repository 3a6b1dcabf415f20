"""Puts the compiled methods into mpi4py's classes, whose instances and subclasses then all have them."""

import ctypes
import gc
import threading
from array import array
from collections.abc import Callable
from functools import cache, wraps
from itertools import count
from typing import Any, NoReturn

from ringcoll.api import collectives
from ringcoll.dropin import buffers, complaints, datatypes, engines, members, objects, tallies
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts import call, dropin
from ringcoll.kernels.layouts.dropin import EVEN, NONBLOCKING, PARAMETERS, TYPED, VECTOR
from ringcoll.kernels.python.callables import compiled_method, forever
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.mpi import MPI

_BUFFERED = {
    "Allreduce": (call.ALL_REDUCE, EVEN), "Reduce": (call.REDUCE, EVEN),
    "Scan": (call.SCAN, EVEN), "Exscan": (call.EXCLUSIVE_SCAN, EVEN),
    "Reduce_scatter_block": (call.REDUCE_SCATTER, EVEN), "Reduce_scatter": (call.REDUCE_SCATTER, VECTOR),
    "Bcast": (call.BROADCAST, EVEN), "Barrier": (call.BARRIER, EVEN),
    "Allgather": (call.ALL_GATHER, EVEN), "Allgatherv": (call.ALL_GATHER, VECTOR),
    "Gather": (call.GATHER, EVEN), "Gatherv": (call.GATHER, VECTOR),
    "Scatter": (call.SCATTER, EVEN), "Scatterv": (call.SCATTER, VECTOR),
    "Alltoall": (call.ALL_TO_ALL, EVEN), "Alltoallv": (call.ALL_TO_ALL, VECTOR), "Alltoallw": (call.ALL_TO_ALL, TYPED),
}  # fmt: skip
_NEIGHBOURS = [f"Neighbor_{name}" for name in ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw")]
_OBJECTS = ["bcast", "gather", "scatter", "allgather", "alltoall", "reduce", "allreduce", "scan", "exscan"]
_NO_BUFFERS = -1  # as a method's kind
_DERIVING = [
    "Clone", "Dup", "Dup_with_info", "Idup", "Idup_with_info", "Split", "Split_type", "Create", "Create_group",
    "Create_cart", "Create_graph", "Create_dist_graph", "Create_dist_graph_adjacent", "Sub",
]  # fmt: skip
_ONE_REQUEST = {"Wait": dropin.WAITS_FOR_ONE, "Test": dropin.TESTS, "Get_status": dropin.TESTS}
_MANY_REQUESTS = {"Waitall": dropin.WAITS_FOR_ALL, "Waitany": dropin.WAITS_FOR_SOME, "Waitsome": dropin.WAITS_FOR_SOME}
_MANY_REQUESTS |= dict.fromkeys(["Testall", "Testany", "Testsome"], dropin.TESTS)

_installing = threading.Lock()
_failures: list[BaseException] = []


def _put(kind: type, name: str, value: Any) -> None:
    """mpi4py's classes are immutable, so this goes to the dictionary behind the read-only view."""
    (attributes,) = gc.get_referents(vars(kind))
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def _definer(name: str) -> type:
    return next(kind for kind in (MPI.Comm, MPI.Intracomm, MPI.Topocomm, MPI.Cartcomm) if name in vars(kind))


def _buffer_place(parameter: str) -> int | None:
    name = "recvbuf" if parameter == "buf" else parameter
    return PARAMETERS.index(name) if name in PARAMETERS else None


def _replace(name: str, entry: str, kind: int, place_of: Callable[[str], int | None], **fields: int) -> None:
    owner = _definer(name)
    number = tallies.number_of(name)
    _put(owner, name, compiled_method(owner, vars(owner)[name], entry, kind, place_of, number=number, **fields))


def _with_counts(comm: MPI.Intracomm, sendbuf: Any, recvbuf: Any, recvcounts: None = None, op: Any = MPI.SUM) -> None:
    """`Reduce_scatter` where each rank knows only its own count. A subclass's overrides have had their turn."""
    counts = array("q", [buffers.count_of(recvbuf)] * comm.size)
    MPI.Comm.Allgather(comm, MPI.IN_PLACE, counts)
    MPI.Comm.Reduce_scatter(comm, sendbuf, recvbuf, counts, op)


def _replace_collectives() -> None:
    for name, (kind, shape) in _BUFFERED.items():
        _replace(name, "buffer_method", kind, _buffer_place, variant=shape, helper=forever(_with_counts))
        _replace(f"I{name.lower()}", "buffer_method", kind, _buffer_place, variant=shape | NONBLOCKING)
        _replace(f"{name}_init", "buffer_method", kind, _buffer_place, reason=dropin.PERSISTENT)
    _replace("barrier", "buffer_method", call.BARRIER, _buffer_place)  # in MPI it matches `Barrier`
    for name in _NEIGHBOURS:
        for form in (name, f"I{name.lower()}", f"{name}_init"):
            _replace(form, "buffer_method", call.ALL_TO_ALL, _buffer_place, reason=dropin.NEIGHBOURHOOD)
    for name in ("neighbor_allgather", "neighbor_alltoall"):
        _replace(name, "buffer_method", _NO_BUFFERS, _buffer_place, reason=dropin.NEIGHBOURHOOD)
    for name in _OBJECTS:
        places = count()
        helper = forever(getattr(objects, name))
        _replace(name, "object_method", _NO_BUFFERS, lambda _, places=places: next(places), helper=helper)  # type: ignore[misc]


def _replace_requests() -> None:
    for name, kind in (_ONE_REQUEST | _MANY_REQUESTS).items():
        for spelling in (name, name.lower()):
            original = getattr(MPI.Request, spelling)
            method = compiled_method(MPI.Request, original, "request_method", kind, variant=name in _MANY_REQUESTS)
            _put(MPI.Request, spelling, method)


def _deriving(method: Callable[..., Any]) -> Callable[..., Any]:
    is_twin = method.__name__ in ("Clone", "Dup", "Dup_with_info")
    is_ready = not method.__name__.startswith("Idup")

    @wraps(method)
    def derive(self: MPI.Comm, /, *arguments: Any, **keywords: Any) -> Any:
        made = method(self, *arguments, **keywords)
        members.adopt(self, made if is_ready else made[0], is_ready, is_twin)
        return made

    return derive


def _opening(method: Any) -> Any:
    @wraps(method.__func__)
    def open_window(kind: type, /, *arguments: Any, **keywords: Any) -> Any:
        engines.note_window()
        return method.__func__(kind, *arguments, **keywords)

    return classmethod(open_window)


def _noting_pickler(initialise: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialise)
    def choose(self: MPI.Pickle, /, *arguments: Any, **keywords: Any) -> None:
        initialise(self, *arguments, **keywords)
        objects.note_pickler()

    return choose


def _lines(comm: MPI.Comm) -> list[tallies.Line]:
    lineage = members.lineage_of(comm)
    return [line for family in (lineage.families.values() if lineage else ()) for line in family.tallies.lines()]


def stats(self: MPI.Comm) -> dict[str, dict[str, int]]:
    """This rank's calls by method name, `"accelerated"` and `"fell_through"`, derived communicators included."""
    return tallies.stats(_lines(self))


def summary(self: MPI.Comm) -> str:
    """The same as `stats()`, as a table with the reasons."""
    return tallies.summary(_lines(self))


def _note_failure(request: int, error: BaseException) -> None:
    """A request has no place for an exception, so the next method that waits or tests raises it."""
    _failures.append(error)
    members.record.failures = len(_failures)


def _raise_failure() -> NoReturn:
    error, members.record.failures = _failures[0], 0
    _failures.clear()
    raise error


def _fill_record() -> None:
    record = members.record
    known = {
        "datatypes_by_key": datatypes.by_key, "in_place": MPI.IN_PLACE, "bottom": MPI.BOTTOM, "byte": MPI.BYTE,
        "datatype_type": MPI.Datatype, "op_type": MPI.Op, "request_type": MPI.Request,
        "enrol": members.enrol, "set_up": members.Served.set_up, "learn_datatype": datatypes.learn,
        "find_memory": buffers.find_memory, "size_of": buffers.size_of, "refuse_root": complaints.refuse_root,
        "note_failure": _note_failure, "raise_failure": _raise_failure,
        "is_local_error": complaints.is_local_error, "use_mpi": objects.USE_MPI,
    }  # fmt: skip
    for name, value in known.items():
        setattr(record, name, forever(value))
    forever((members.index, datatypes.by_handle, datatypes.by_dtype, datatypes.operations, datatypes.by_format))
    record.members, record.datatypes = members.index.address, datatypes.by_handle.address
    record.datatypes_by_dtype, record.operations = datatypes.by_dtype.address, datatypes.operations.address
    record.datatypes_by_format = ctypes.addressof(datatypes.by_format)
    (record.handle_offset,) = {MPI._addressof(x) - id(x) for x in (MPI.COMM_NULL, MPI.BYTE, MPI.SUM, MPI.REQUEST_NULL)}
    record.handle_mask, record.succeed = datatypes.HANDLE_MASK, address_of("succeed")
    record.start_request = mpi.function_address("MPI_Grequest_start")
    record.complete_request = mpi.function_address("MPI_Grequest_complete")


@cache
def _install() -> None:
    collectives.install()
    _fill_record()
    _replace_collectives()
    _replace_requests()
    for name in ("Create", "Create_dynamic", "Allocate"):
        _put(MPI.Win, name, _opening(getattr(MPI.Win, name)))
    _put(MPI.Pickle, "__init__", _noting_pickler(MPI.Pickle.__init__))
    for function in (stats, summary):
        _put(MPI.Comm, function.__name__, function)


@cache
def _follow_derivations() -> None:
    for name in _DERIVING:
        _put(_definer(name), name, _deriving(vars(_definer(name))[name]))


def install(follows_derivations: bool) -> None:
    with _installing:
        _install()
        if follows_derivations:
            _follow_derivations()

"""Loads libfabric, and opens an endpoint of its TCP provider."""

import ctypes
import os
import socket
import sys
from contextlib import suppress
from ctypes import addressof, byref
from functools import cache
from pathlib import Path
from typing import Any

from ringcoll.kernels.dialect.records import blank, pack
from ringcoll.kernels.layouts.libfabric import Endpoint

_WORD, _INT = ctypes.c_void_p, ctypes.c_int32
_VERSION = 1 << 16 | 18  # before this, the TCP provider had short queues, and asked its callers to try again
_TAGGED, _RECEIVE, _SEND, _SOURCE, _DIRECTED_RECEIVE, _SENDS_IN_ORDER = (1 << bit for bit in (3, 10, 11, 57, 59, 8))
_RELIABLE, _THREAD_SAFE, _MANUAL_PROGRESS, _ADDRESS_TABLE, _CONTEXT_FORMAT, _ENABLE = 3, 1, 2, 2, 1, 6
_ADDRESS_BYTES = 128
# A function is in one of the tables that an object points to. These are the places of that table and of the function.
_FUNCTIONS = {
    "close": (2, 1), "bind": (2, 2), "control": (2, 3), "domain": (3, 1), "av_open": (3, 1), "cq_open": (3, 2),
    "endpoint": (3, 3), "av_insert": (3, 1), "cq_read": (3, 1), "cq_readerr": (3, 3), "cancel": (3, 1),
    "getname": (4, 2), "trecv": (7, 1), "tsendmsg": (7, 6),
}  # fmt: skip


class Unavailable(Exception):
    """Says why this rank cannot use libfabric."""


class _Queue(ctypes.Structure):
    """The start of fi_tx_attr and of fi_rx_attr."""

    _fields_ = [(name, ctypes.c_uint64) for name in ("caps", "mode", "op_flags", "msg_order")]


class _Domain(ctypes.Structure):
    """The start of fi_domain_attr."""

    _fields_ = (
        ("domain", _WORD),
        ("name", _WORD),
        *((name, _INT) for name in ("threading", "control_progress", "data_progress", "resource_mgmt", "av_type")),
    )


class _Fabric(ctypes.Structure):
    """The start of fi_fabric_attr."""

    _fields_ = [(name, _WORD) for name in ("fabric", "name", "prov_name")]


class _Info(ctypes.Structure):
    """fi_info. An endpoint's attributes start with its type."""

    _fields_ = (
        *((name, _WORD) for name in ("next", "caps", "mode", "format", "src_size", "dest_size", "src", "dest", "fid")),
        ("tx", ctypes.POINTER(_Queue)),
        ("rx", ctypes.POINTER(_Queue)),
        ("endpoint", ctypes.POINTER(_INT)),
        ("domain", ctypes.POINTER(_Domain)),
        ("fabric", ctypes.POINTER(_Fabric)),
    )


@cache
def _library() -> ctypes.CDLL | None:
    """The copy that came with an MPI wheel, or else the system's."""
    os.environ.setdefault("IPATH_NO_BACKTRACE", "1")  # or a driver that some builds load takes the signals over
    named = os.environ.get("RINGCOLL_LIBFABRIC", "").strip()
    usual = [*sorted(Path(sys.prefix).glob("lib/*mpi*/libfabric.so.1")), "libfabric.so.1"]
    for path in [named] if named else usual:
        with suppress(OSError):
            if (library := ctypes.CDLL(str(path))).fi_version() >= _VERSION:
                return library
    return None


def is_installed() -> bool:
    return _library() is not None


def _function(target: int, name: str) -> Any:
    for place in _FUNCTIONS[name]:
        target = ctypes.c_int64.from_address(target + 8 * place).value
    return target


def _check(name: str, result: int) -> None:
    if result < 0:
        raise Unavailable(f"libfabric's fi_{name} failed: {os.strerror(-result)}")


def _call(target: int, name: str, *arguments: Any) -> None:
    _check(name, ctypes.CFUNCTYPE(_INT, *[_WORD] * (1 + len(arguments)))(_function(target, name))(target, *arguments))


def _find(library: ctypes.CDLL) -> _Info:
    """On the interface that Gloo would take: the first in GLOO_SOCKET_IFNAME, or that of the host's name."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0].strip()
    library.fi_dupinfo.restype, found = ctypes.POINTER(_Info), _WORD()
    hints, texts = library.fi_dupinfo(None)[0], [ctypes.create_string_buffer(t.encode()) for t in ("tcp", interface)]
    hints.caps, hints.endpoint[0] = _TAGGED | _DIRECTED_RECEIVE, _RELIABLE
    hints.tx[0].msg_order = hints.rx[0].msg_order = _SENDS_IN_ORDER
    domain, fabric = hints.domain[0], hints.fabric[0]
    domain.threading, domain.data_progress, domain.av_type = _THREAD_SAFE, _MANUAL_PROGRESS, _ADDRESS_TABLE
    fabric.prov_name, domain.name = addressof(texts[0]), addressof(texts[1]) if interface else None
    node, flags = (None, 0) if interface else (socket.gethostname().encode(), _SOURCE)
    result = library.fi_getinfo(_VERSION, node, None, ctypes.c_uint64(flags), byref(hints), byref(found))
    fabric.prov_name = domain.name = None
    library.fi_freeinfo(byref(hints))
    if result or not found.value:
        raise Unavailable(f"libfabric has no TCP provider for {interface or socket.gethostname()}")
    return _Info.from_address(found.value)


class OpenEndpoint:
    """`record` is for the core. It reaches the peers that it has been given, by their `address`."""

    def __init__(self, size: int) -> None:
        if not (library := _library()):
            raise Unavailable("libfabric is not installed")
        info, fabric = _find(library), _WORD()
        self._objects: list[int] = []
        try:
            _check("fabric", library.fi_fabric(info.fabric, byref(fabric), None))
            self._objects.append(fabric.value or 0)
            domain = self._open(self._objects[0], "domain", byref(info))
            self._table = self._open(domain, "av_open", (ctypes.c_int64 * 6)(_ADDRESS_TABLE, size))
            queue = self._open(domain, "cq_open", (ctypes.c_int64 * 5)(0, 0, _CONTEXT_FORMAT))
            endpoint = self._open(domain, "endpoint", byref(info))
            _call(endpoint, "bind", self._table, 0)
            _call(endpoint, "bind", queue, _SEND | _RECEIVE)
            _call(endpoint, "control", _ENABLE, None)
            name, length = ctypes.create_string_buffer(_ADDRESS_BYTES), ctypes.c_size_t(_ADDRESS_BYTES)
            _call(endpoint, "getname", name, byref(length))
        except Unavailable:
            self.close()
            raise
        finally:
            library.fi_freeinfo(byref(info))
        self.address = name.raw[: length.value]
        self.record = pack(
            Endpoint,
            endpoint=endpoint, queue=queue, peers=blank(int, size), cancel=_function(endpoint, "cancel"),
            receive=_function(endpoint, "trecv"), send=_function(endpoint, "tsendmsg"),
            read=_function(queue, "cq_read"), read_error=_function(queue, "cq_readerr"),
        )  # fmt: skip

    def _open(self, parent: int, name: str, attributes: Any) -> int:
        made = ctypes.c_int64()
        _call(parent, name, attributes, byref(made), None)
        self._objects.append(made.value)
        return made.value

    def add_peer(self, rank: int, address: bytes) -> None:
        _call(self._table, "av_insert", address, 1, self.record.peers[rank:].address, 0, None)

    def close(self) -> None:
        while self._objects:
            with suppress(Unavailable):
                _call(self._objects.pop(), "close")

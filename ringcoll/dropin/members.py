"""The communicators that the drop-in serves. Each is known by its handle, from its first call until MPI frees it."""

import math
import weakref
from functools import cache, cached_property, partial

from ringcoll.api.settings import Settings, read_settings, timeout_from_environment
from ringcoll.dropin import datatypes, engines
from ringcoll.dropin.datatypes import HANDLE_MASK
from ringcoll.dropin.tallies import Tallies
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.dropin import FOREIGN, Dropin, Member
from ringcoll.kernels.layouts.index import Index
from ringcoll.runtime.failure import lifetime
from ringcoll.runtime.team import mpi, origin
from ringcoll.runtime.team.mpi import MPI

# Setting a communicator up takes as long as hundreds of small calls save, and most live either briefly or long.
_YOUTH = 32
_WORLD, _INTER, _ORDINARY = "COMM_WORLD", "inter-communicator", "communicator"

record = Dropin.from_address(address_of("dropin_record"))
index = Index()
_served: dict[int, "Served"] = {}
_everyone: list["Lineage"] = []
_expected: dict[int, tuple[object, "Lineage"]] = {}  # the results of `Idup`, by the address of their object


class Family:
    """A lineage's communicators that have the same ranks. They share their tallies, and pass their engines on."""

    def __init__(self, name: str, ranks: tuple[int, ...]) -> None:
        self.name, self.ranks, self.tallies, self.count = name, ranks, Tallies(), 0
        self.record = Member(0, 0, 0, len(ranks), 0, self.tallies.address)  # what each member's starts as
        self.record.youth = 0 if name == _WORLD else _YOUTH
        self.record.reason = FOREIGN if name == _INTER or MPI.UNDEFINED in ranks else 0
        self.settings: Settings | None = None


class Lineage:
    """A communicator that was accelerated and all that derive from it, or under `ringcoll.run`, all there are."""

    def __init__(self, ranks: tuple[int, ...] | None = None) -> None:
        self.families: dict[tuple[str, tuple[int, ...]], Family] = {}
        self.living, self._ranks = 0, ranks

    @cached_property
    def _settings(self) -> Settings:
        return read_settings(None, False, timeout_from_environment(math.inf))

    def settings_for(self, family: Family) -> Settings:
        """RINGCOLL_TOPOLOGY fits the first communicator's ranks, and no others."""
        fits = family.ranks == (self._ranks or tuple(range(MPI.COMM_WORLD.size)))
        return self._settings if fits else self._settings._replace(topology="host")

    def family(self, name: str, ranks: tuple[int, ...]) -> Family:
        if (name, ranks) not in self.families:
            self.families[name, ranks] = Family(name, ranks)
        return self.families[name, ranks]


@cache
def _world() -> MPI.Group:
    return MPI.COMM_WORLD.Get_group()


def _ranks_of(comm: MPI.Comm) -> tuple[int, ...]:
    """In the world."""
    group = comm.Get_group()
    ranks = tuple(group.Translate_ranks(None, _world()))
    group.Free()
    return ranks


def _family_of(comm: MPI.Comm, lineage: Lineage) -> Family:
    datatypes.learn_common()
    lifetime.hook_finalize()
    name = _WORLD if comm == MPI.COMM_WORLD else _INTER if comm.Is_inter() else _ORDINARY
    return lineage.family(name, _ranks_of(comm))


class Served:
    """The Python side of a `Member`."""

    family: Family
    service: engines.Service | None = None
    admitted: MPI.Intracomm | None = None  # what `accelerate` returned
    spared: MPI.Intracomm | None = None  # and what it was given

    def __init__(self, comm: MPI.Comm, lineage: Lineage, twin: "Served | None" = None) -> None:
        """A duplicate need not ask MPI what its `twin` knows."""
        family = twin.family if twin and twin.family.name == _ORDINARY else _family_of(comm, lineage)
        self.lineage, self.family, self.rank, self.size = lineage, family, comm.Get_rank(), len(family.ranks)
        key, is_world = comm.handle & HANDLE_MASK, family.name == _WORLD
        self.record = record = Member.from_buffer_copy(family.record)
        record.key, record.rank, record.owner = key, self.rank, id(self)
        if not (is_world or comm == MPI.COMM_SELF):  # those two last through MPI_Finalize
            comm.Set_attr(_keyval(), self)
        family.count += 1
        lineage.living += 1
        _served[key] = self
        self.address = index.add(record)

    def set_up(self, comm: MPI.Intracomm) -> None:
        """Collective."""
        family, record = self.family, self.record
        family.settings = family.settings or self.lineage.settings_for(family)
        self.service = service = engines.acquire(comm, family, family.settings)
        record.has_requests, record.has_objects = service.has_requests, service.is_local
        record.state = service.dispatcher.address

    def leave(self) -> None:
        index.remove(self.record)
        del _served[self.record.key]
        self.lineage.living -= 1
        if self.service:
            engines.release(self.service, self.family)
        if not self.lineage.living and self.lineage not in _everyone:
            engines.close_idle(list(self.lineage.families.values()))


@cache
def _keyval() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, keyval, served: served.leave())


def stop_serving() -> None:
    """The engines are closing, and all ranks are at the end of their calls. Any that still come go to MPI."""
    record.serves_all = False
    index.hide()


lifetime.before_finalize.append(stop_serving)


def served(comm: MPI.Comm) -> Served | None:
    found = _served.get(comm.handle & HANDLE_MASK)
    if not found and id(comm) in _expected and enrol(comm):
        return served(comm)
    return found if found and found.record.spared != id(comm) else None


def enrol(comm: MPI.Comm) -> int:
    """The address of a new member, or zero where mpi4py has to speak for itself."""
    if not comm or not mpi.is_running() or origin.is_forked():
        return 0
    lineage = _expected.pop(id(comm))[1] if id(comm) in _expected else next(iter(_everyone), None)
    record.serves_all = bool(_everyone or _expected)
    return Served(comm, lineage).address if lineage else 0


def lineage_of(comm: MPI.Comm) -> Lineage | None:
    return found.lineage if (found := served(comm)) else next(iter(_everyone), None)


def adopt(parent: MPI.Comm, child: MPI.Comm, is_ready: bool, is_twin: bool) -> None:
    """Serve a child of a served communicator. One that is not ready for use is enrolled at its first call."""
    if child and (found := served(parent)):
        if is_ready:
            Served(child, found.lineage, found if is_twin else None)
        else:
            _expected[id(child)] = weakref.ref(child, partial(_expected.pop, id(child))), found.lineage
            record.serves_all = True


def admit(comm: MPI.Intracomm) -> MPI.Intracomm:
    """Collective. Set a communicator up now, and return the object through which to use it."""
    found = _served.get(comm.handle & HANDLE_MASK)
    if found is None:
        found = Served(comm, next(iter(_everyone), None) or Lineage(_ranks_of(comm)))
        if not _everyone:
            found.admitted, found.spared, found.record.spared = MPI.Intracomm(comm), comm, id(comm)
    if found.service is None:
        found.set_up(comm)
        found.record.reason = 0
    return comm if found.admitted is None or found.record.spared != id(comm) else found.admitted


def serve_all(timed: bool) -> Lineage:
    _everyone[:] = _everyone or [Lineage()]
    record.serves_all, record.is_timed = True, timed
    return _everyone[0]


def serves_everyone() -> bool:
    return bool(_everyone)

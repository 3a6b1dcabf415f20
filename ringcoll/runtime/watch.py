"""The slow path of a wait: finds out why a call has stalled, and says so on every rank."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ringcoll.errors import CollectiveTimeout, MismatchError, PeerFailure, RingcollError, name_ranks, notice
from ringcoll.kernels import layout
from ringcoll.runtime import mpi
from ringcoll.runtime.memory import HostMemory
from ringcoll.runtime.mpi import MPI
from ringcoll.runtime.reports import Report, Reports, Status
from ringcoll.runtime.signature import Signature
from ringcoll.runtime.team import Team

_STALL_SECONDS = 0.04  # shorter waits are ordinary, and looking into them would only take a core
_ANSWER_SECONDS = 0.7  # how long other ranks get to say where they are
_WARNING_SECONDS = 60.0


def _has_died(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return True
    except OSError:
        return False


class Watch:
    """`resume` runs the executor for a while and says whether the call is done. `awaited` names its peers."""

    def __init__(
        self,
        team: Team,
        memory: HostMemory,
        state: layout.State,
        resume: Callable[[], bool],
        awaited: Callable[[], tuple[int, ...]],
    ) -> None:
        self.team, self.memory, self.state = team, memory, state
        self.resume, self.awaited = resume, awaited
        self.reports = Reports(team, memory)
        self.failure: BaseException | None = None
        self.has_ended = False
        self._announced = self._warned = 0  # the last calls for which these were done

    def supervise(self) -> bool:
        """See a stalled call to its end, or raise the reason why it has none."""
        try:
            while True:
                self._look()
                if self.resume():
                    return True
        except BaseException as error:
            self.failure = error
            if isinstance(error, RingcollError):
                self.end(self.state.call, type(error), f"gave up: {error}")
            else:
                self.end(self.state.call, PeerFailure, f"raised {error!r}")
            raise

    def end(self, call: int, error: type[RingcollError], reason: str) -> None:
        """Tell all ranks that this one takes no part from `call` on, and what they should raise."""
        if not self.has_ended:
            self.has_ended = True
            self.reports.post(Status(end=call, error=error.__name__, reason=reason), mail=True)
            self._sound_alarm(call)

    def confirm(self) -> None:
        """Give the others a moment to object to calls that this rank left without hearing from them."""
        self.reports.post(Status(), mail=True)
        reports = self._await(lambda report: report.last_call >= self.state.call or report.status.end > 0)
        self._check_agreement(reports)

    def _sound_alarm(self, call: int) -> None:
        alarm = self.memory.alarm
        alarm.value = min(alarm.value or call, call)

    def _subject(self, call: int) -> str:
        own = self.reports.read(self.team.rank).calls[call]
        return f"{Signature.unpack(own.signature).collective} call {call}"

    def _look(self) -> None:
        state, mail = self.state, self.reports.mail
        idle = (time.monotonic_ns() - state.idle_since_ns) / 1e9 if state.idle_since_ns else 0.0
        mail.collect()
        for report in mail.reports.values():
            if report.status.end:
                self._sound_alarm(report.status.end)
        stalled = idle > _STALL_SECONDS
        self.reports.post(Status(waits_for=self.awaited()), mail.asked or (stalled and self._announced < state.call))
        if not (stalled or state.mpi_error or 0 < self.memory.alarm.value <= state.call):
            return
        self._announced = state.call
        self._check_peers(self.reports.gather())
        if state.mpi_error:
            self._check_peers(self._roll_call()[0])
            raise PeerFailure(f"{self._subject(state.call)}: MPI failed: {MPI.Get_error_string(state.mpi_error)}")
        if idle > self.team.timeout:
            raise CollectiveTimeout(self._explain_wait(f"timed out after {self.team.timeout:g} s"))
        if idle > min(_WARNING_SECONDS, self.team.timeout / 2) and self._warned < state.call:
            self._warned = state.call
            reports = self.reports.gather()
            if self.team.rank == min(rank for rank, report in reports.items() if report.last_call >= state.call):
                missing = [r for r in range(self.team.size) if r not in reports or reports[r].last_call < state.call]
                waiting = self.team.name(missing or list(self.awaited()))
                notice(f"warning: {self._subject(state.call)} has waited {idle:.0f} s for {waiting}")

    def _check_peers(self, reports: dict[int, Report]) -> None:
        self._check_agreement(reports)
        call = self.state.call
        ended = {r: report.status for r, report in reports.items() if 0 < report.status.end <= call}
        dead = [rank for rank in self.dead_ranks() if rank not in reports or not reports[rank].status.end]
        if dead:
            raise PeerFailure(f"{self._subject(call)}: {self.team.name(dead)} died")
        # A rank that gave up only repeats another's news, so prefer the one at the source.
        for rank, status in sorted(ended.items(), key=lambda item: item[1].reason.startswith("gave up")):
            if status.error == MismatchError.__name__:
                self._check_agreement(self._await(lambda report: report.last_call >= call))
            if status.error == CollectiveTimeout.__name__:
                raise CollectiveTimeout(status.reason.removeprefix("gave up: "))
            if status.reason.startswith("gave up: ") and status.error == PeerFailure.__name__:
                raise PeerFailure(status.reason.removeprefix("gave up: "))
            kind = MismatchError if status.error == MismatchError.__name__ else PeerFailure
            raise kind(f"{self._subject(call)}: {self.team.name([rank])} {status.reason}")

    def dead_ranks(self) -> list[int]:
        """The ranks whose processes this one can see to be gone, or that MPI knows to be."""
        own = self.team.members[self.team.rank]
        visible = (rank for rank, member in enumerate(self.team.members) if member.pid_space == own.pid_space)
        gone = {rank for rank in visible if own.pid_space and _has_died(self.team.members[rank].pid)}
        return sorted(gone.union(mpi.failed_ranks(self.team.comm)))

    def _check_agreement(self, reports: dict[int, Report]) -> None:
        own = reports[self.team.rank].calls
        differing = [
            number
            for report in reports.values()
            for number, call in report.calls.items()
            if number in own and call.chain != own[number].chain
        ]
        if not differing:
            return
        call = min(differing)
        self.end(call, MismatchError, "found that ranks disagree")
        reports = self._await(lambda report: report.last_call >= call)
        held = {
            r: Signature.unpack(report.calls[call].signature) for r, report in reports.items() if call in report.calls
        }
        for index, field in enumerate(Signature._fields):
            values = {rank: signature[index] for rank, signature in held.items()}
            if len(set(values.values())) > 1:
                raise self.team.disagreement(self._subject(call), *_readable(field, values))
        raise MismatchError(f"{self._subject(call)}: ranks disagree on an earlier call")

    def _await(self, answered: Callable[[Report], bool]) -> dict[int, Report]:
        """The reports, once all ranks have answered or their time is up."""
        start = time.monotonic()
        while True:
            reports = self.reports.gather()
            complete = len(reports) == self.team.size and all(map(answered, reports.values()))
            if complete or time.monotonic() - start > _ANSWER_SECONDS:
                return reports
            mpi.pause(start)

    def _roll_call(self) -> tuple[dict[int, Report], list[int]]:
        """Ask every rank for a sign of life. Returns the reports, and the ranks that gave none."""
        beats = {rank: report.status.beat for rank, report in self.reports.gather().items()}
        self.reports.post(Status(waits_for=self.awaited(), asks=True), mail=True)
        start = time.monotonic()
        while True:
            time.sleep(0.02)
            reports = self.reports.gather()
            self.reports.post(Status(waits_for=self.awaited()), self.reports.mail.asked)
            alive = {r for r, report in reports.items() if report.status.beat != beats.get(r) or report.status.end}
            silent = [rank for rank in range(self.team.size) if rank not in alive]
            if not silent or time.monotonic() - start > _ANSWER_SECONDS:
                return reports, silent

    def _explain_wait(self, what: str) -> str:
        reports, silent = self._roll_call()
        self._check_agreement(reports)
        call = self.state.call
        absent = [r for r in range(self.team.size) if r not in reports or reports[r].last_call < call]
        missing = absent or silent or list(self.awaited())
        lines: dict[str, list[int]] = {}
        for rank in range(self.team.size):
            lines.setdefault(_whereabouts(reports.get(rank), rank in silent), []).append(rank)
        details = [f"  {name_ranks(ranks)}: {text}" for text, ranks in lines.items()]
        return "\n".join([f"{self._subject(call)} {what} waiting for {self.team.name(missing)}", *details])


def _readable(field: str, values: dict[int, Any]) -> tuple[str, dict[int, Any]]:
    """Fields that are hashes get a longer name, and numbered variants for values."""
    names = {"counts": "counts (how the rows are divided)", "schedule": "algorithm (its steps or slices)"}
    if field not in names:
        return field, values
    variants = list(dict.fromkeys(values[rank] for rank in sorted(values)))
    return names[field], {rank: f"variant {variants.index(value) + 1}" for rank, value in values.items()}


def _whereabouts(report: Report | None, silent: bool) -> str:
    if report is None:
        return "does not answer"
    if not report.calls:
        return "has made no call"
    name = Signature.unpack(report.calls[report.last_call].signature).collective
    last = f"{name} call {report.last_call}"
    if silent:
        return f"does not answer; its last known call is {last}"
    return f"in {last}" + (f", waits for {name_ranks(report.status.waits_for)}" if report.status.waits_for else "")

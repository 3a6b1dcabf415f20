"""The slow path of a wait: finds out why a call has stalled, and says so on every rank."""

import math
import os
import time
from collections.abc import Callable

from ringcoll.errors import MismatchError, PeerFailure, RingcollError, notice
from ringcoll.kernels.layouts.state import State
from ringcoll.runtime.failure import diagnosis, lifetime
from ringcoll.runtime.failure.diagnosis import Roll
from ringcoll.runtime.failure.reports import Report, Reports, Status
from ringcoll.runtime.memory.host import HostMemory
from ringcoll.runtime.plans import prepared_of
from ringcoll.runtime.team.bootstrap import Transport, pause, warning_seconds
from ringcoll.runtime.team.members import Team

_STALL_SECONDS = 0.04  # shorter waits are ordinary, and looking into them would only take a core
_ANSWER_SECONDS = 0.7  # how long other ranks get to say where they are
_LEAST_ANSWER_SECONDS = 0.15  # for a call that was given a short timeout of its own
_VERDICT_SECONDS = 0.02
_SUSPENDED_NS = 500_000_000  # a waiting rank looks ten times as often, unless it is itself held


class Watch:
    def __init__(self, team: Team, memory: HostMemory, transport: Transport, state: State) -> None:
        self.team, self.memory, self.state = team, memory, state
        self.reports = Reports(team, memory, transport)
        self.timeout = team.timeout
        self.limits: dict[int, float] = {}  # the timeouts of single jobs, by ticket
        self._transport = transport
        self.failure: BaseException | None = None
        self._announced = self._overdue = self._warned = 0  # the last calls for which these held
        self._looked_ns = self.failed_ns = 0
        self._excused = 0, 0  # the start of a stall, and the part of it for which this rank could not look

    @property
    def has_ended(self) -> bool:
        return self.reports.has_ended

    def look(self) -> None:
        """Look into a stalled call, and raise the reason if it can have no end. Another thread may be running it."""
        self._look()
        self._looked_ns = time.monotonic_ns()

    def fail(self, error: BaseException) -> None:
        """Give up the running call for this error."""
        self.failure, self.failed_ns, call = error, time.monotonic_ns(), max(self.state.number, 1)
        if isinstance(error, RingcollError):
            self.end(call, type(error), str(error), gave_up=True)
        else:
            self.end(call, PeerFailure, f"raised {error!r}")

    def end(self, call: int, error: type[RingcollError], reason: str, gave_up: bool = False) -> None:
        """Tell all ranks that this one takes no part from `call` on, and what they should raise."""
        if not self.has_ended:
            self.reports.post(Status(end=call, error=error.__name__, reason=reason, gave_up=gave_up), mail=True)
            self._sound_alarm(call)

    def confirm(self) -> None:
        """Give the others a moment to object to calls that this rank left without hearing from them."""
        call, plan = self.state.number, prepared_of(self.state.plan)
        self.reports.post(Status(closing=True), mail=True)
        self._check_agreement(self._await(lambda report: report.last_call >= call or report.status.end > 0))
        if plan and plan.record.exchange:  # a peer compares the lengths only after it has joined the call
            self._await(
                lambda report: report.last_call > call or report.status.closing or report.status.end > 0,
                _VERDICT_SECONDS,
            )
        for rank, report in self.reports.gather().items():
            if 0 < report.status.end <= call and report.status.error == MismatchError.__name__:
                raise diagnosis.departure(self.team, self._subject(), rank, report.status)

    def _sound_alarm(self, call: int) -> None:
        alarm = self.memory.alarm
        alarm.value = min(alarm.value or call, call)

    def _subject(self) -> str:
        return diagnosis.subject(self.reports.read(self.team.rank), self.state.number)

    def _awaited(self) -> tuple[int, ...]:
        """The peers whose messages the oldest unfinished slice lacks."""
        state, plan = self.state, prepared_of(self.state.plan)
        return plan.awaited(state) if plan and state.finished < state.started else ()

    def _post(self, mail: bool, asks: bool = False) -> None:
        call = self.state.number
        status = Status(
            waits_for=self._awaited(), asks=asks, overdue=self._overdue == call, warned=self._warned == call
        )
        self.reports.post(status, mail or self.reports.mail.asked)

    def _idle_seconds(self) -> float:
        """Time that this rank spent suspended is not held against the others, so it counts as a brief stall."""
        state, now = self.state, time.monotonic_ns()
        if not (since := state.waiting.idle_since_ns):
            return 0.0
        excused = self._excused[1] if self._excused[0] == since else 0
        if (unseen := now - max(self._looked_ns, since)) > _SUSPENDED_NS:
            excused += unseen - _SUSPENDED_NS // 10
        self._excused = since, excused
        return (now - since - excused) / 1e9

    def _look(self) -> None:
        state, mail = self.state, self.reports.mail
        idle, since = self._idle_seconds(), state.waiting.idle_since_ns
        for report in mail.collect().values():
            if report.status.end:
                self._sound_alarm(report.status.end)
        stalled = idle > _STALL_SECONDS
        self._post(mail=stalled and self._announced < state.number)
        if not (
            stalled or state.transport.error or state.copier.pull_error or 0 < self.memory.alarm.value <= state.number
        ):
            return
        if stalled:
            self._announced = state.number
        self._check_peers(self.reports.gather())
        if state.transport.error:
            self._check_peers(self._roll_call().reports)
            cause = self._transport.describe(state.transport.error)
            raise PeerFailure(f"{self._subject()}: {self._transport.carrier} failed: {cause}")
        if state.copier.pull_error:
            self._check_peers(self._roll_call().reports)
            raise PeerFailure(f"{self._subject()}: cannot read a peer's array: {os.strerror(state.copier.pull_error)}")
        limit = self.limits.get(state.queue.completed + 1)
        if not limit and idle > warning_seconds(self.timeout) and self._overdue < state.number:
            self._warn(idle)
        elif idle > (limit or self.timeout):
            roll = self._roll_call(min(max(limit or math.inf, _LEAST_ANSWER_SECONDS), _ANSWER_SECONDS))
            self._check_peers(roll.reports)  # if another rank timed out first, all repeat its verdict
            if state.waiting.idle_since_ns == since:  # or it has moved since
                raise diagnosis.timeout(self.team, roll, state.number, limit or self.timeout)

    def _warn(self, idle: float) -> None:
        """Of the ranks that have waited this long, the first speaks for all, unless another already has."""
        call = self._overdue = self.state.number
        roll = self._roll_call()
        self._check_peers(roll.reports)
        heard = {rank: report.status for rank, report in roll.reports.items() if rank not in roll.silent}
        if not any(status.warned or (status.overdue and rank < self.team.rank) for rank, status in heard.items()):
            self._warned = call
            self._post(mail=True)
            culprits = diagnosis.culprits(self.team, roll, call)
            notice(f"warning: {self._subject()} has waited {idle:.0f} s for {culprits}")

    def _check_peers(self, reports: dict[int, Report]) -> None:
        self._check_agreement(reports)
        call = self.state.number
        gone = sorted({*self.team.dead_ranks(), *self._transport.failed_ranks()})
        if gone:
            reports = self.reports.gather()  # one may have left a last word since
        if dead := [rank for rank in gone if rank not in reports or not reports[rank].status.end]:
            lifetime.note_death()
            raise PeerFailure(f"{self._subject()}: {self.team.name(dead)} died")
        if ended := {rank: report.status for rank, report in reports.items() if 0 < report.status.end <= call}:
            source = min(ended, key=lambda rank: ended[rank].gave_up)
            if ended[source].error == MismatchError.__name__:
                self._check_agreement(self._await(lambda report: report.last_call >= call or report.status.end > 0))
            raise diagnosis.departure(self.team, self._subject(), source, ended[source])

    def _check_agreement(self, reports: dict[int, Report]) -> None:
        own = reports[self.team.rank].calls
        differing = [
            number
            for report in reports.values()
            for number, call in report.calls.items()
            if number in own and call.chain != own[number].chain
        ]
        if differing:
            call = min(differing)
            self.end(call, MismatchError, "found that ranks disagree")
            raise diagnosis.mismatch(self.team, self._await(lambda report: report.last_call >= call), call)

    def _await(self, answered: Callable[[Report], bool], seconds: float = _ANSWER_SECONDS) -> dict[int, Report]:
        """The reports, once all ranks have answered or their time is up."""
        start = time.monotonic()
        while True:
            reports = self.reports.gather()
            complete = len(reports) == self.team.size and all(map(answered, reports.values()))
            if complete or time.monotonic() - start > seconds:
                return reports
            pause(start)

    def _roll_call(self, seconds: float = _ANSWER_SECONDS) -> Roll:
        """Ask every rank for a sign of life."""
        beats = {rank: report.status.beat for rank, report in self.reports.gather().items()}
        self._post(mail=True, asks=True)
        start = time.monotonic()
        while True:
            time.sleep(0.02)
            reports = self.reports.gather()
            self._post(mail=False)
            alive = {r for r, report in reports.items() if report.status.beat != beats.get(r) or report.status.end}
            silent = [rank for rank in range(self.team.size) if rank not in alive]
            if not silent or time.monotonic() - start > seconds:
                return Roll(reports, silent, self.team.stopped_ranks())

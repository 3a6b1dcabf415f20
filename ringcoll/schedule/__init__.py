"""Schedules as data, and the API in which algorithms are written."""

from ringcoll.schedule.model import Schedule
from ringcoll.schedule.program import Group, Peer, Program
from ringcoll.schedule.spans import Span, join

__all__ = ["Group", "Peer", "Program", "Schedule", "Span", "join"]

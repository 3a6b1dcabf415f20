"""Loads and saves schedules. Nothing passes either way without a proof."""

import os
import uuid
from pathlib import Path

from ringcoll.algorithms.catalogue import Choice, schedule_for
from ringcoll.errors import ScheduleError
from ringcoll.formats import msccl, saved
from ringcoll.formats.limits import MAX_BYTES, UnreadableSchedule, check_limit, check_size
from ringcoll.schedule import Schedule
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.schedule.model import bulk_allocation
from ringcoll.schedule.program import Builder
from ringcoll.schedule.verify import prove
from ringcoll.text.textfiles import read_text
from ringcoll.topology import Topology
from ringcoll.topology.loading import load_topology


def load_schedule(path: str | os.PathLike[str]) -> Schedule:
    """Read a saved schedule or MSCCL XML, and verify it. Raises `ScheduleError` with the place and cause."""
    path = os.fspath(path)
    text = read_text(path, UnreadableSchedule, MAX_BYTES)
    first = text.lstrip()[:1]
    if first not in ("{", "<"):
        found = "starts with neither { nor <" if first else "is empty"
        raise UnreadableSchedule(f"{path}: the file {found}; expected a saved schedule (JSON) or MSCCL XML")
    with bulk_allocation():
        if first == "<":
            return msccl.load(path, text)
        schedule = saved.decode(path, text)
    check_size(path, schedule)
    try:
        prove(schedule)
    except ScheduleError as error:
        raise ScheduleError(f"{path}: {error}") from None
    return schedule


def save_schedule(
    algorithm: Choice,
    path: str | os.PathLike[str],
    *,
    collective: str = "all_reduce",
    topology: str | Topology | None = None,
    root: int = 0,
) -> None:
    """Verify a schedule and write it as JSON. A name or function is first written out for the keywords' call."""
    schedule = algorithm if isinstance(algorithm, Schedule) else _build(algorithm, collective, topology, root)
    place = f"{path}: {schedule.name}"
    check_size(place, schedule)
    prove(schedule)
    text = saved.encode(schedule)
    check_limit(place, len(text), MAX_BYTES, "bytes")
    saved.decode(place, text)  # a file that could not be loaded is never written
    _replace(Path(path), text)


def _build(algorithm: str | Builder, collective: str, topology: str | Topology | None, root: int) -> Schedule:
    if topology is None:
        raise TypeError("saving an algorithm needs its ranks; pass one such as topology='switch:8'")
    if collective not in COLLECTIVES:
        raise ValueError(f"collective {collective!r} is unknown; use one of {', '.join(COLLECTIVES)}")
    fabric = topology if isinstance(topology, Topology) else load_topology(topology)
    return schedule_for(algorithm, collective, fabric, root)


def _replace(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot save a schedule as {path}, which is not a regular file")
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_text(text, "ascii")
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)

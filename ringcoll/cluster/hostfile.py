"""The hostfiles of Open MPI, MPICH, Intel MPI and Slurm."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ringcoll.cluster import slurm
from ringcoll.errors import TopologyError
from ringcoll.text.textfiles import read_text
from ringcoll.topology.graph import MAX_DEVICES

MAX_BYTES = 2 << 20
_NAME = re.compile(r"(?![0-9]+$)\w[\w.-]{0,63}", re.ASCII)
_HOSTS = re.compile(r"(?:[^@]+@)?([^:*]*)(?:[:*](.*))?")
_SLURM_VARIABLE = re.compile(r"^(?:export\s+)?slurm_(?:job_|step_)?(?:nodelist|tasks_per_node)=", re.IGNORECASE)
_SPACE_AT_MARK = re.compile(r" (?=[=:*,])|(?<=[=:*,]) ")
_ALIASES = {"count": "slots", "cpu": "slots", "slots_max": "max_slots"}
_OPTIONS = ("slots", "max_slots", "binding", "ifhn", "user", "username", "port")  # only the first two matter here


@dataclass
class _Entry:
    line: int
    name: str
    slots: int | None


def read_hostfile(path: str | os.PathLike[str]) -> dict[str, int]:
    """Each host's slots, in order of first mention. Repeated names add up, in any letter case."""
    entries: list[_Entry] = []
    for number, line in enumerate(read_text(path, TopologyError, MAX_BYTES).split("\n"), 1):
        try:
            _read_line(line, number, entries)
        except ValueError as error:
            raise TopologyError(f"{path}, line {number}: {error}") from None
    if not entries:
        raise TopologyError(f"{path}: it names no host; write a line like node1:4 for each")
    spellings: dict[str, str] = {}
    hosts: dict[str, int] = {}
    ranks = 0
    for entry in entries:
        name = spellings.setdefault(entry.name.lower(), entry.name)
        hosts[name] = hosts.get(name, 0) + (entry.slots or 1)
        ranks += entry.slots or 1
        if ranks > MAX_DEVICES:
            raise TopologyError(f"{path}, line {entry.line}: {slurm.TOO_MANY}")
    return hosts


def rank_hosts(hosts: Mapping[str, int], round_robin: bool = False) -> list[str]:
    """Each rank's host. Ranks fill host after host, or are dealt in turn to the hosts that have room."""
    slots = [(slot, name) for name, count in hosts.items() for slot in range(count)]
    if round_robin:
        slots.sort(key=lambda pair: pair[0])
    return [name for _, name in slots]


def _read_line(line: str, number: int, entries: list[_Entry]) -> None:
    line = _SLURM_VARIABLE.sub("", " ".join(line.partition("#")[0].split())).strip("\"'")
    words = _SPACE_AT_MARK.sub("", line).split()
    if not words:
        return
    if slurm.is_task_counts(words[0]) and len(words) == 1:
        start = len(entries)
        while start and entries[start - 1].slots is None:
            start -= 1
        _give_slots(entries[start:], slurm.task_counts(words[0]))
        return
    start = len(entries)
    for name, slots in _hosts(words.pop(0)):
        if len(entries) == MAX_DEVICES:
            raise ValueError(slurm.TOO_MANY)
        entries.append(_Entry(number, name, slots))
    named = entries[start:]
    if not named:
        raise ValueError("no host is named; write a line like node1:4")
    if words and slurm.is_task_counts(words[0]):
        _give_slots(named, slurm.task_counts(words.pop(0)))
    if slots := _slots_option(words):
        _give_slots(named, [slots] * len(named))


def _hosts(word: str) -> Iterator[tuple[str, int | None]]:
    """The hosts of `a`, `user@a`, `a:4`, `a*4` or `n[01-03],b`, with their slots if given."""
    for item in slurm.split_list(word):
        match = _HOSTS.fullmatch(item)
        assert match
        slots = None if match[2] is None else slurm.count(match[2])
        for name in slurm.expand(match[1]):
            if not _NAME.fullmatch(name):
                raise ValueError(
                    f"{name[:70]!r} is not a host name; use up to 64 letters, digits, dots and hyphens, as in node1:4"
                )
            yield name, slots


def _slots_option(words: list[str]) -> int | None:
    options: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        key = key.lower().replace("-", "_")
        key = _ALIASES.get(key, key)
        if not equals or key not in _OPTIONS:
            raise ValueError(
                f"{word[:70]!r} is not an option; write one host a line, then any of {'=, '.join(_OPTIONS)}="
            )
        if key in options:
            raise ValueError(f"{key} is given twice; remove one")
        options[key] = value
    counts = [slurm.count(options[key]) for key in ("slots", "max_slots") if key in options]
    if counts and counts[0] > counts[-1]:
        raise ValueError(f"slots={counts[0]} is above max_slots={counts[-1]}; change one of them")
    return counts[0] if counts else None


def _give_slots(entries: list[_Entry], counts: list[int]) -> None:
    if len(counts) != len(entries):
        raise ValueError(
            f"the number of task counts, {len(counts)}, is not that of the hosts before them, {len(entries)}; "
            "give one a host, as in n[1-4] 2(x3),1"
        )
    for entry, count in zip(entries, counts):
        if entry.slots is not None:
            raise ValueError(f"the slots of {entry.name} are given twice; remove one")
        entry.slots = count

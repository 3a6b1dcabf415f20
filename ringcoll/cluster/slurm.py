"""Slurm's short forms: lists such as `n[01-03,07]`, and task counts such as `2(x3),1`."""

import re
from collections.abc import Iterator
from itertools import product

from ringcoll.topology.graph import MAX_DEVICES

TOO_MANY = f"the slots pass the limit of {MAX_DEVICES:,}; use fewer"
_RUN = re.compile(r"([0-9]+)(?:\(x([0-9]+)\))?", re.IGNORECASE)
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+", text):
        raise ValueError(f"{text[:70]!r} is not a number of slots; give a whole number from 0")
    if len(text) > 18 or int(text) > MAX_DEVICES:
        raise ValueError(TOO_MANY)
    return int(text)


def is_task_counts(word: str) -> bool:
    """A list past the limit is judged by its start, as it is refused either way."""
    return all(map(_RUN.fullmatch, word.split(",")[: MAX_DEVICES + 1]))


def task_counts(word: str) -> list[int]:
    counts: list[int] = []
    for tasks, repeats in map(re.Match.groups, _RUN.finditer(word)):
        counts += [count(tasks)] * count(repeats or "1")
        if len(counts) > MAX_DEVICES:
            raise ValueError(TOO_MANY)
    return counts


def split_list(word: str) -> list[str]:
    """Cut at the commas outside brackets."""
    if word.count("[") > MAX_DEVICES:
        raise ValueError(TOO_MANY)
    if re.sub(r"[^][]", "", word).replace("[]", ""):
        raise ValueError(f"the brackets of {word[:70]!r} do not pair; write it like n[01-03,07]")
    return re.findall(r"(?:[^,[]|\[[^]]*])+", word)


def expand(pattern: str) -> Iterator[str]:
    """The names of `rack[1-2]n[01-03,07]`. A range is as wide as its first number."""
    choices: list[list[str]] = []
    names = 1
    for index, part in enumerate(re.split(r"[][]", pattern)):
        choices.append(_numbers(part) if index % 2 else [part])
        names *= len(choices[-1])
        if names > MAX_DEVICES:
            raise ValueError(TOO_MANY)
    return map("".join, product(*choices))


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f"{text[:70]!r} is not a rising range; write it like n[01-03,07]")
        if len(numbers) + len(span) > MAX_DEVICES:
            raise ValueError(TOO_MANY)
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers

"""Several schedules that act as one algorithm, each for its own call and sizes."""

from collections.abc import Iterable
from dataclasses import dataclass

from ringcoll.schedule.model import Schedule, describe_call


@dataclass(frozen=True, eq=False)
class Repertoire:
    """`entries` pairs each schedule with its sizes, in bytes of the whole buffer."""

    name: str
    entries: tuple[tuple[Schedule, range], ...]

    def fitting(self, collective: str, ranks: int, root: int) -> list[tuple[Schedule, range]]:
        """Raises `ValueError` if none is for this call."""
        wanted = describe_call(collective, ranks, root)
        if found := [(schedule, sizes) for schedule, sizes in self.entries if schedule.call == wanted]:
            return found
        calls = dict.fromkeys(schedule.call for schedule, _ in self.entries)
        raise ValueError(f"{self.name} has no schedule for {wanted}; it has {', '.join(calls)}")

    def pick(self, collective: str, ranks: int, root: int, size_bytes: int) -> tuple[Schedule | str, range]:
        """Of those that cover a size, the one that starts latest, or else "auto". Also the sizes that get the same."""
        entries = self.fitting(collective, ranks, root)
        covering = [entry for entry in entries if size_bytes in entry[1]]
        choice = max(covering, key=lambda entry: entry[1].start)[0] if covering else "auto"
        return choice, _between((end for _, sizes in entries for end in (sizes.start, sizes.stop)), size_bytes)


def _between(ends: Iterable[int], size: int) -> range:
    known = {0, 1 << 62, *ends}
    return range(max(end for end in known if end <= size), min(end for end in known if end > size))

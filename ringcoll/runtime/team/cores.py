"""How much processor time and cache this process can get, and where in its machine it runs."""

import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CPUS = Path("/sys/devices/system/cpu")


class Quota(NamedTuple):
    """A limit on CPU time. `group` tells its control group from the others on the machine."""

    cores: float = math.inf
    group: tuple[int, int] = (0, 0)


class Cache(NamedTuple):
    size: int
    cpus: frozenset[int]  # that share it


class Seat(NamedTuple):
    """The NUMA node and the last cache that a process is bound to. Each is None if it may move between several."""

    node: int | None = None
    cache: int | None = None


def find_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Quota:
    """The tightest on this process's control groups."""
    least = Quota()
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return least
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        for level in (Path(group), *Path(group).parents):
            folder = root / controllers / level.relative_to("/")
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            with suppress(OSError, ValueError):  # no such level in a container, or the word "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if 0 < quota / period <= least.cores:  # containers see different paths, but the same inode
                    least = Quota(quota / period, (folder.stat().st_dev, folder.stat().st_ino))
    return least


def _cpus_in(path: Path) -> frozenset[int]:
    mask = int(path.read_text().replace(",", ""), 16)
    return frozenset(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)


def find_caches(cpu: int, root: Path = _CPUS) -> tuple[Cache, ...]:
    """A processor's caches for data, from the first to the last. None if Linux does not say."""
    with suppress(OSError, ValueError):
        folders = (root / f"cpu{cpu}" / "cache").glob("index*")
        return tuple(
            Cache(int((folder / "size").read_text().strip("K\n")) << 10, _cpus_in(folder / "shared_cpu_map"))
            for folder in sorted(folders)
            if not (folder / "type").read_text().startswith("Instruction")
        )
    return ()


def find_seat(cpus: frozenset[int], caches: tuple[Cache, ...], root: Path = _CPUS) -> Seat:
    node = None
    with suppress(OSError, ValueError):
        for folder in (root / f"cpu{min(cpus)}").glob("node[0-9]*"):
            node = int(folder.name.removeprefix("node")) if cpus <= _cpus_in(folder / "cpumap") else None
    return Seat(node, min(caches[-1].cpus) if caches and cpus <= caches[-1].cpus else None)


def cache_share_bytes(caches: tuple[Cache, ...], cpus: frozenset[int], ranks: int) -> float:
    """A process's part of its last cache, with `ranks` spread over `cpus`."""
    return caches[-1].size / max(1, ranks * len(caches[-1].cpus & cpus) / len(cpus)) if caches else math.inf

"""How much processor time and cache this process can get."""

import math
import os
from contextlib import suppress
from pathlib import Path


def quota_cores(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest CPU quota on this process's control groups, in cores, or infinity."""
    least = math.inf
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
                if quota > 0:
                    least = min(least, quota / period)
    return least


def cache_share_bytes(cpus: frozenset[int], ranks: int, root: Path = Path("/sys/devices/system/cpu")) -> float:
    """This process's part of its largest cache, with `ranks` spread over `cpus`. Infinity if Linux does not say."""
    with suppress(OSError, ValueError):
        folders = (root / f"cpu{min(os.sched_getaffinity(0))}" / "cache").glob("index*")
        size, folder = max((int((folder / "size").read_text().strip("K\n")) << 10, folder) for folder in folders)
        sharers = int((folder / "shared_cpu_map").read_text().replace(",", ""), 16)
        return size / max(1, ranks * sum(sharers >> cpu & 1 for cpu in cpus) / len(cpus))
    return math.inf

import math

import pytest

from ringcoll.runtime.team.cores import Quota, Seat, cache_share_bytes, find_caches, find_quota, find_seat
from ringcoll.runtime.team.members import Member, _ranks_per_core


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 1.5),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, 0.5),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_quota(tmp_path, membership, files, cores):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert find_quota(tmp_path, tmp_path / "cgroup").cores == cores


@pytest.mark.parametrize(
    ("groups", "crowding"),
    [([1, 2, 3, 4], 0.5), ([1, 1, 2, 2], 1), ([1, 1, 1, 1], 2), ([1, 1, 1, 2], 1.5)],
    ids=["a pod each", "two pods", "one pod", "one crowded pod"],
)
def test_a_quota_counts_only_the_ranks_of_its_own_group(groups, crowding):
    blank = Member(*[None] * len(Member._fields))._replace(cpus=frozenset(range(64)), neighbours=1)
    assert _ranks_per_core([blank._replace(quota=Quota(2.0, (0, group))) for group in groups]) == crowding


@pytest.fixture
def cpu_folder(tmp_path):
    """Processor 1, of eight that share a last cache, on a NUMA node of sixteen."""
    caches = [("48K", "Data", 0x2), ("32K", "Instruction", 0x2), ("32768K", "Unified", 0xFF)]
    for index, (size, kind, sharers) in enumerate(caches):
        folder = tmp_path / "cpu1" / "cache" / f"index{index}"
        folder.mkdir(parents=True)
        for name, text in {"size": size, "type": kind, "shared_cpu_map": f"00000000,{sharers:08x}"}.items():
            (folder / name).write_text(text + "\n")
    (tmp_path / "cpu1" / "node3").mkdir()
    (tmp_path / "cpu1" / "node3" / "cpumap").write_text("00000000,0000ffff\n")
    return tmp_path


@pytest.mark.parametrize(
    ("cpus", "ranks", "share_mib"),
    [(range(8), 1, 32), (range(8), 4, 8), (range(64), 64, 4), (range(64), 4, 32), (range(2), 16, 2)],
)
def test_cache_share(cpu_folder, cpus, ranks, share_mib):
    assert cache_share_bytes(find_caches(0, cpu_folder), frozenset(cpus), ranks) == math.inf
    assert cache_share_bytes(find_caches(1, cpu_folder), frozenset(cpus), ranks) == share_mib << 20


@pytest.mark.parametrize(("last", "seat"), [(1, Seat(3, 0)), (7, Seat(3, 0)), (15, Seat(3, None)), (16, Seat())])
def test_a_rank_has_a_seat_only_where_it_cannot_leave(cpu_folder, last, seat):
    caches = find_caches(1, cpu_folder)
    assert [cache.size >> 10 for cache in caches] == [48, 32768]
    assert find_seat(frozenset(range(1, last + 1)), caches, cpu_folder) == seat

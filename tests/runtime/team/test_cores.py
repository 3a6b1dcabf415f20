import math

import pytest

from ringcoll.runtime.team.cores import cache_share_bytes, quota_cores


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
    assert quota_cores(tmp_path, tmp_path / "cgroup") == cores


@pytest.mark.parametrize(
    ("cpus", "ranks", "share_mib"),
    [(range(8), 1, 32), (range(8), 4, 8), (range(64), 64, 4), (range(64), 4, 32), (range(2), 16, 2)],
)
def test_cache_share(tmp_path, monkeypatch, cpus, ranks, share_mib):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {1})
    assert cache_share_bytes(frozenset(cpus), ranks, tmp_path) == math.inf
    for index, (size, sharers) in enumerate([("48K", "00000000,00000002"), ("32768K", "00000000,000000ff")]):
        folder = tmp_path / "cpu1" / "cache" / f"index{index}"
        folder.mkdir(parents=True)
        (folder / "size").write_text(size + "\n")
        (folder / "shared_cpu_map").write_text(sharers + "\n")
    assert cache_share_bytes(frozenset(cpus), ranks, tmp_path) == share_mib << 20

"""The cores and memory of a container or a SLURM job."""

from types import SimpleNamespace

import pytest

from fedray.actors.cluster import connection, limits

GIB = 2**30


@pytest.fixture(autouse=True)
def _large_host(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits.os, "sched_getaffinity", lambda _: range(64), raising=False)
    memory = SimpleNamespace(total=512 * GIB, available=500 * GIB)
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: memory)
    for name in ("CPUS_PER_TASK", "CPUS_ON_NODE", "MEM_PER_NODE", "MEM_PER_CPU"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)


V1 = "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc"


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, 64, 512),
        ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 64, 512),
        ({"membership": "0::/", "cpu.max": "250000 100000", "memory.max": 4 * GIB}, 2, 4),
        ({"membership": "0::/", "cpu.max": "50000 100000"}, 1, 512),
        (
            {"membership": "0::/job/step", "job/memory.max": 6 * GIB, "job/step/memory.max": "max"},
            64,
            6,
        ),
        (
            {"membership": V1, "memory/memory.limit_in_bytes": 4 * GIB}
            | {"cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            3,
            4,
        ),
        (
            {"membership": V1, "memory/memory.limit_in_bytes": 2**63 - 4096}
            | {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            64,
            512,
        ),
    ],
)
def test_a_control_group_limits_them(tmp_path, files, cores, memory):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert (limits.usable_cores(), limits.total_memory()) == (cores, memory * GIB)
    assert connection._store_bytes() <= 0.3 * memory * GIB


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "8", "MEM_PER_NODE": "8192"}, 4, 8),
        ({"CPUS_ON_NODE": "6", "MEM_PER_CPU": "2048"}, 6, 12),
        ({"MEM_PER_NODE": "0"}, 64, 512),
    ],
)
def test_a_slurm_job_limits_them(monkeypatch, variables, cores, memory):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (limits.usable_cores(), limits.total_memory()) == (cores, memory * GIB)

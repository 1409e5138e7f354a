"""The cores and memory that this process may use: those of its container or SLURM job, if any."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, as a limit may be set on any of them."""
    for entry in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = entry.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (CGROUPS / controllers / group for group in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in those files; none if one is missing or says that there is no limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (group / name).read_text().split()]
        return numbers if min(numbers) >= 0 else []
    return []


def _slurm(name: str) -> int:
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def usable_cores() -> int:
    affine = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    limits = [affine or psutil.cpu_count() or 1, _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")]
    for group in _groups("cpu"):
        if quota := _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            limits.append(max(1, quota[0] // quota[1]))
    return min(filter(None, limits))


def total_memory() -> int:
    of_job = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    limits = [psutil.virtual_memory().total, of_job * 2**20]
    for group in _groups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(filter(None, limits))


def free_memory() -> int:
    """Within a limit, only this process is counted: a group's own count includes its file cache."""
    within_limit = total_memory() - psutil.Process().memory_info().rss
    return max(0, min(int(psutil.virtual_memory().available), within_limit))

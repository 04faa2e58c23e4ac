"""How many threads can run at full speed at once. A step waits for the slowest of them."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_SMALL_MACHINE = 4
_LEAST_CAPACITY = 0.6
"""Of the fastest core's. A phone's middle cores are above it, and efficiency cores below."""


def usable_cores() -> int:
    if sys.platform == "linux":
        return linux_cores(os.sched_getaffinity(0), Path("/"))
    asked = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
    if sys.platform == "darwin" and (fast := subprocess.run(asked, capture_output=True).stdout):
        return int(fast)
    return psutil.cpu_count(logical=False) or 1


def linux_cores(allowed: set[int], root: Path) -> int:
    fast = _without_efficiency_cores(allowed, root) or allowed
    physical = {_of_cpu(root, cpu, "topology/thread_siblings_list") or cpu for cpu in fast}
    # Hyper-threads add little on a large machine, but a small virtual one has nothing else.
    cores = min(len(fast), max(len(physical), _SMALL_MACHINE))
    return max(1, int(min([cores, *_quotas(root)])))


def _without_efficiency_cores(cpus: set[int], root: Path) -> set[int]:
    """Intel lists them. Others give each core a capacity."""
    listed = _read(root / "sys/devices/cpu_atom/cpus")
    spans = [[*map(int, span.split("-"))] for span in listed.split(",") if span]
    capacity = {cpu: int(_of_cpu(root, cpu, "cpu_capacity") or 1) for cpu in cpus}
    return {
        cpu
        for cpu in cpus
        if capacity[cpu] >= _LEAST_CAPACITY * max(capacity.values())
        and not any(span[0] <= cpu <= span[-1] for span in spans)
    }


def _quotas(root: Path) -> Iterator[float]:
    """Those of our control group and of all above it, in either version, in CPUs."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):  # A container sees its own group as the top.
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _of_cpu(root: Path, cpu: int, name: str) -> str:
    return _read(root / f"sys/devices/system/cpu/cpu{cpu}" / name)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

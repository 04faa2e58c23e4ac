"""Sets up the server's process: its log, its memory allocator, its descriptors and its cores."""

import ctypes
import json
import logging
import os
import platform
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import psutil

METRICS_CONNECTIONS = 16
_RESERVED_DESCRIPTORS = 384  # For the sandbox, for files and for gRPC itself.

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_MMAP_THRESHOLD = 32 << 20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

_SMALL_MACHINE = 4
_MIN_CAPACITY = 0.6
"""A share of the fastest core's. A phone's middle cores are above it, efficiency cores below."""


def log_as_json() -> None:
    """Writes each event to standard error as one line of JSON."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logger = logging.getLogger("shortlist")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # aiohttp logs the bytes of a malformed request, and those may hold a token.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def return_large_blocks() -> None:
    """Stops glibc from keeping freed blocks of up to 32 MB in each thread's heap."""
    _keep_blocks_below(2 << 20)


@contextmanager
def returning_memory() -> Iterator[None]:
    """Returns freed memory to the system while Shortlist runs inside another program.

    glibc cannot go back to its adaptive threshold, so it is left with that threshold's maximum.
    """
    return_large_blocks()
    try:
        yield
    finally:
        if _GLIBC:
            _GLIBC.malloc_trim(0)
        _keep_blocks_below(_MAX_MMAP_THRESHOLD)


def _keep_blocks_below(size: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, size)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2 * size)


def connections_per_port(wanted: int, ports: int) -> int:
    """Divides the file descriptors among the ports, so that no port can starve another."""
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    spare = max(allowed - _RESERVED_DESCRIPTORS - METRICS_CONNECTIONS, allowed // 2)
    return wanted if allowed == resource.RLIM_INFINITY else min(wanted, spare // ports)


def allow_descriptors(connections: int) -> None:
    """Raises the soft limit on file descriptors to what both ports need, up to the hard limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * connections + METRICS_CONNECTIONS + _RESERVED_DESCRIPTORS
    if 0 <= soft < needed:
        with suppress(ValueError):  # macOS has a lower cap than it reports.
            raised = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))


def usable_cores() -> int:
    """Counts the threads that can run at full speed. A decode step waits for the slowest one."""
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
    """Intel CPUs list their efficiency cores. Other CPUs give each core a capacity."""
    listed = _read(root / "sys/devices/cpu_atom/cpus")
    spans = [[*map(int, span.split("-"))] for span in listed.split(",") if span]
    capacity = {cpu: int(_of_cpu(root, cpu, "cpu_capacity") or 1) for cpu in cpus}
    return {
        cpu
        for cpu in cpus
        if capacity[cpu] >= _MIN_CAPACITY * max(capacity.values())
        and not any(span[0] <= cpu <= span[-1] for span in spans)
    }


def _quotas(root: Path) -> Iterator[float]:
    for folder in _control_groups(root):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match " ".join(_read(folder / file) for file in files).split():
            case [quota, period] if quota.isdigit():
                yield int(quota) / int(period)


def usable_memory(root: Path = Path("/")) -> int:
    """The bytes of the machine or container, however many of them are free at the moment."""
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (_read(folder / file) for folder in _control_groups(root) for file in files)
    return min([psutil.virtual_memory().total, *(int(each) for each in limits if each.isdigit())])


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups and their ancestors, in cgroup v1 or v2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):  # A container sees its own group as the top.
            yield root / "sys/fs/cgroup" / controllers / level


def _of_cpu(root: Path, cpu: int, name: str) -> str:
    return _read(root / f"sys/devices/system/cpu/cpu{cpu}" / name)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

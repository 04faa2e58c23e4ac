"""The usable cores and memory, on copies of the files that Linux would show."""

import os
from contextlib import ExitStack

import psutil
import pytest

from shortlist.model import loading
from shortlist.server import parts
from shortlist.server.process import linux_cores, usable_cores, usable_memory
from shortlist.server.settings import CapacitySettings, ModelSettings

CPU = "sys/devices/system/cpu/cpu{}/"
GROUPS = "sys/fs/cgroup/"


def siblings(pairs):
    name = CPU + "topology/thread_siblings_list"
    return {name.format(cpu): f"{cpu & ~1}-{cpu | 1}" for cpu in range(2 * pairs)}


def capacities(*each):
    return {(CPU + "cpu_capacity").format(cpu): str(value) for cpu, value in enumerate(each)}


def quota(value, group=""):
    return {"proc/self/cgroup": "0::/pod/app", f"{GROUPS}{group}/cpu.max": f"{value} 100000"}


def old_quota(value):
    return {
        "proc/self/cgroup": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
        GROUPS + "cpu,cpuacct/cpu.cfs_quota_us": str(value),
        GROUPS + "cpu,cpuacct/cpu.cfs_period_us": "100000",
    }


HYBRID = siblings(6) | {"sys/devices/cpu_atom/cpus": "12-18,19"}
MACHINES = {
    "nothing known": (range(32), {}, 32),
    "hyper-threads": (range(32), siblings(16), 16),
    "a small virtual machine": (range(2), siblings(1), 2),
    "a quota of 2": (range(32), quota(200_000), 2),
    "a quota on a parent": (range(32), quota("max", "pod/app") | quota(350_000, "pod"), 3),
    "a quota under 1": (range(32), quota(50_000, "pod/app"), 1),
    "no quota": (range(32), quota("max"), 32),
    "a quota in version 1": (range(32), old_quota(200_000), 2),
    "no quota in version 1": (range(32), old_quota(-1), 32),
    "Intel's efficiency cores": (range(20), HYBRID, 6),
    "only those": (range(12, 20), HYBRID, 8),
    "big and little": (range(8), capacities(*[400] * 4, 870, 870, 870, 1024), 4),
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"pod/app/memory.max": "max"}, None),
        ({"pod/app/memory.max": "max", "pod/memory.max": 5000}, 5000),
        ({"pod/app/memory.max": 5000, "pod/app/memory.high": 4000}, 4000),
        ({"memory/memory.limit_in_bytes": 3000}, 3000),
        ({"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
    ],
)
def test_memory_is_the_least_of_the_machines_and_the_groups_limits(limits, expected, tmp_path):
    files = {GROUPS + name: limit for name, limit in limits.items()}
    write(tmp_path, files | {"proc/self/cgroup": "4:memory:/docker/1\n0::/pod/app"})
    assert usable_memory(tmp_path) == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize("machine", MACHINES)
def test_as_many_threads_as_can_run_at_full_speed(machine, tmp_path):
    allowed, files, cores = MACHINES[machine]
    write(tmp_path, files)
    assert linux_cores(set(allowed), tmp_path) == cores


def test_this_machines_own_files_can_be_read():
    assert 1 <= usable_cores() <= os.cpu_count()


def test_that_number_is_the_default(tiny_model, monkeypatch):
    specs, load = [], loading.load
    monkeypatch.setattr(parts, "usable_cores", lambda: 3)
    monkeypatch.setattr(
        loading, "load", lambda spec, owned: specs.append(spec) or load(spec, owned)
    )
    with ExitStack() as owned:
        parts.load_registry(ModelSettings([str(tiny_model)]), CapacitySettings(), owned, print)
    assert specs[0].threads == 3

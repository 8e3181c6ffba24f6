import getpass
import math
import socket
from types import SimpleNamespace

import psutil
import pytest
import torch

from meters import TrainMeter
from meters._runtime import cgroup, devices, machine

GIB = 2**30
V1_MOUNT = "40 36 0:36 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
V2_MOUNT = "46 36 0:42 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw"


def v1(folder, limit):
    stat = f"inactive_file 1\ntotal_inactive_file {GIB // 2}\n"
    files = {"limit_in_bytes": limit, "usage_in_bytes": GIB, "stat": stat}
    return {f"sys/fs/cgroup/memory/{folder}memory.{name}": text for name, text in files.items()}


def v2(folder, limit):
    files = {"max": limit, "current": GIB, "stat": f"anon 5\ninactive_file {GIB // 2}\n"}
    return {f"sys/fs/cgroup/{folder}memory.{name}": text for name, text in files.items()}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A 256 GiB host. Returns the list of its readings."""
    readings, memory = [], SimpleNamespace(total=256 * GIB, available=200 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: readings.append(1) or memory)
    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    monkeypatch.setattr(machine, "_reading", (-math.inf, None))
    return readings


@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        ("0::/", V2_MOUNT, v2("", 2 * GIB), "0.50/2.00G"),
        ("0::/job/step", V2_MOUNT, v2("job/step/", "max") | v2("job/", 2 * GIB), "0.50/2.00G"),
        ("0::/job/step", V2_MOUNT, v2("job/step/", 2 * GIB) | v2("job/", 8 * GIB), "0.50/2.00G"),
        ("0::/", V2_MOUNT, v2("", "max"), "56.00/256.00G"),
        ("0::/", V2_MOUNT, v2("", 512 * GIB), "56.00/256.00G"),
        ("4:memory:/job\n0::/", V1_MOUNT.format("/"), v1("job/", 2 * GIB), "0.50/2.00G"),
        ("4:memory:/docker/a", V1_MOUNT.format("/docker/a"), v1("", 2 * GIB), "0.50/2.00G"),
        ("4:memory:/", V1_MOUNT.format("/"), v1("", 2**63 - 4096), "56.00/256.00G"),
        ("nonsense", "", {}, "56.00/256.00G"),
    ],
)
def test_ram_is_the_containers_where_that_is_tighter(host, tmp_path, membership, mount, files, expected):
    for name, text in (files | {"proc/self/cgroup": membership, "proc/self/mountinfo": mount}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert TrainMeter(sinks=()).peek()["RAM"] == expected


def test_ram_is_sampled_at_most_once_a_second(host, monkeypatch):
    for now in (0.0, 0.5, 0.99, 1.0, 1.5):
        monkeypatch.setattr(machine, "monotonic", lambda now=now: now)
        machine.ram()
    assert len(host) == 2


def test_the_environment_names_no_host_or_user():
    env = TrainMeter(sinks=()).peek().env
    assert (env["torch"], env["threads"]) == (torch.__version__, 1)
    assert not {socket.gethostname(), getpass.getuser()} & set(env.values())


PEAKS = {"max_memory_allocated": lambda: 3.21 * GIB, "max_memory_reserved": lambda: 3.5 * GIB}
NOW = {"current_allocated_memory": lambda: GIB, "driver_allocated_memory": lambda: 2 * GIB}


@pytest.mark.parametrize(
    ("module", "accelerator", "expected"),
    [
        (PEAKS | {"is_initialized": lambda: True}, {}, ("3.21G", "3.50G")),
        (PEAKS | {"is_initialized": lambda: False}, PEAKS, ("0.00G", "0.00G")),
        ({"is_initialized": lambda: True}, PEAKS, ("3.21G", "3.50G")),
        (NOW, {}, ("1.00G", "2.00G")),
    ],
)
def test_memory_comes_from_a_backend_that_is_initialised(monkeypatch, module, accelerator, expected):
    monkeypatch.setattr(devices, "_device_types", lambda torch: ())
    monkeypatch.setattr(devices, "_in_use", {"npu"})
    monkeypatch.setattr(devices, "_sampled_peaks", [0, 0])
    monkeypatch.setattr(torch, "npu", SimpleNamespace(__name__="torch.npu", **module), raising=False)
    monkeypatch.setattr(torch, "accelerator", SimpleNamespace(**accelerator), raising=False)
    record = TrainMeter(sinks=()).peek()
    assert (record["gpu_mem"], record["gpu_reserved"]) == expected

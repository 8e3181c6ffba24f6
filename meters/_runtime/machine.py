"""Readings of the machine: its memory, and what a comparison of two runs should know about it."""

import math
import os
import platform
import sys
from time import monotonic
from typing import Any

import numpy as np
import psutil

from meters import __version__
from meters._runtime import cgroup, devices

_reading = (-math.inf, (0.0, 0.0))


def ram() -> tuple[float, float]:
    """GiB used and total. Sampled at most once a second, as it costs more than a record."""
    global _reading
    now = monotonic()
    if now - _reading[0] >= 1:
        host = psutil.virtual_memory()
        used, total = cgroup.memory(below=host.total) or (host.total - host.available, host.total)
        _reading = now, (used / devices.GIB, total / devices.GIB)
    return _reading[1]


def environment() -> dict[str, Any]:
    """Logs get shared, so this names no host and no user."""
    torch = sys.modules.get("torch")
    return {
        "meters": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "torch": None if torch is None else str(torch.__version__),
        "cuda": None if torch is None else torch.version.cuda,
        "device": devices.device_name(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "threads": None if torch is None else torch.get_num_threads(),
        "load": round(psutil.getloadavg()[0], 2),
    }

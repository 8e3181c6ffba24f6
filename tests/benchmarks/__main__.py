"""`make bench`: every figure is a ratio to a peer that ran in alternating rounds, on one thread."""

import platform
import sys
from importlib import import_module

import numpy as np
import psutil
import torch

BENCHMARKS = (
    "steps",
    "gradients",
    "memory",
    "reduce",
    "reading",
    "judging",
    "report",
    "metrics",
    "callbacks",
    "profiling",
)

if __name__ == "__main__":
    torch.set_num_threads(1)
    print(
        f"{platform.machine()}, {psutil.cpu_count()} cores, Python {platform.python_version()}, "
        f"torch {torch.__version__}, NumPy {np.__version__}"
    )
    for name in sys.argv[1:] or BENCHMARKS:
        module = import_module(f"tests.benchmarks.{name}")
        print(f"\n{module.__doc__.splitlines()[0]}")
        module.main()

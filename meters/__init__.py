"""Exact, cheap, typed statistics for PyTorch training runs."""

from importlib import import_module
from typing import TYPE_CHECKING

from meters._errors import MetersWarning

__version__ = "0.1.0"
"""The version of the package."""
__all__ = ["MetersWarning", "TrainMeter", "ValMeter", "__version__", "parse_record", "read_log", "read_runs"]

if TYPE_CHECKING:
    from meters._meter.meter import TrainMeter, ValMeter
    from meters.logs import read_log, read_runs
    from meters.schemas import parse_record
else:
    # Loaded on first use, so that `meters --help` waits for neither NumPy nor pydantic.
    _HOMES = {
        "TrainMeter": "meters._meter.meter",
        "ValMeter": "meters._meter.meter",
        "parse_record": "meters.schemas",
        "read_log": "meters.logs",
        "read_runs": "meters.logs",
    }
    _PACKAGES = ("logs", "metrics", "profiling", "schemas", "sinks")

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        if name in _PACKAGES:
            return import_module(f"meters.{name}")
        raise AttributeError(f"module 'meters' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *_PACKAGES]

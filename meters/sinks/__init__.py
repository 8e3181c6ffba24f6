"""Where records go. A sink is any callable that takes a record."""

from meters.sinks._json_lines import JsonLines
from meters.sinks._logger import Logger

__all__ = ["JsonLines", "Logger"]

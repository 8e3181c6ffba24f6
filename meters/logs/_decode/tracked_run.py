"""What a tracker knows of a run besides its metrics."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    finished: bool
    error: str | None = None
    timestamp: float | None = None


@dataclass
class TrackedRun:
    name: str
    started: float | None = None
    config: dict[str, Any] = field(default_factory=dict)
    outcome: Outcome | None = None  # None while it runs, and after a kill.

"""The health rules, applied as records arrive."""

from collections.abc import Callable
from typing import Any

from meters._display import display_text
from meters._errors import warn
from meters._health.finding import Finding
from meters._health.stalls import describe_stall
from meters.schemas import Record, Stall


class Alerts:
    """Calls `on(finding)` once for each finding: a divergence, a spike, a slowdown and so on.

    The default is a `MetersWarning`. To stop training, raise in `on`. Give the train and the val meter the
    same instance, since `overfit` needs both. For a stall, `on` runs on the watchdog's thread, where raising
    stops nothing.
    """

    def __init__(self, on: Callable[[Finding], object] | None = None) -> None:
        if on is not None and not callable(on):
            raise TypeError(f"on must be a function that takes a finding, not {on!r}")
        from meters._health.monitor import Monitor  # Most runs have no `Alerts`, and are spared this import.

        self._on, self._monitor = on, Monitor()
        self._untold: list[Finding] = []  # Not yet reported, because `on` raised for an earlier finding.

    def __call__(self, record: Record) -> None:
        if isinstance(record, Stall):  # It comes on the watchdog's thread, so it touches no state.
            self._tell(describe_stall([record.to_dict()]).to_finding())
            return
        self._untold += self._monitor.add(record.to_dict())
        while self._untold:
            self._tell(self._untold.pop(0))

    def _tell(self, finding: Finding) -> None:
        if self._on is None:
            warn(display_text(finding.message))
        else:
            self._on(finding)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._on,)

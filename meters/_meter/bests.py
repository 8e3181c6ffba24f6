"""The best values of any epoch so far."""

from collections.abc import Iterable
from typing import Any

from meters._errors import WarnOnce
from meters._meter.settings import Settings

_GIVEN_ERRORS = ("min_top1_err", "min_top5_err")  # A trainer can feed these without any metric.


class Bests:
    def __init__(self, settings: Settings, once: WarnOnce) -> None:
        metrics, self._chosen, self._once = settings.metrics, settings.best, once
        self._is_kept = settings.mode != "train"
        self._mains = [*(metric.bests[0] for metric in metrics), *_GIVEN_ERRORS]
        self._always = [*(name for metric in metrics for name in metric.bests), *_GIVEN_ERRORS]
        self.names = [*self._always, self._chosen or "min_loss"] if self._is_kept else []
        self.values: dict[str, float | None] = {}  # None where a key was fed, but has had no best.

    def judge(
        self, wire: dict[str, Any], earlier: Iterable[dict[str, float | None]]
    ) -> dict[str, float | None]:
        """Write the bests and `is_best` into an epoch record, and return the new bests."""
        values: dict[str, float | None] = {}
        if not self._is_kept:
            return values
        for each in earlier:
            for name, value in each.items():
                if name not in values or _is_better(name, value, values[name]):
                    values[name] = value
        fed = (name for name in self._mains if name in values or name[4:] in wire)
        followed = self._chosen or next(fed, "min_loss")
        is_best = False
        for name in dict.fromkeys([*self._always, followed]):
            key = name[4:]
            if key in wire:
                better = key not in wire["nonfinite"] and _is_better(name, wire[key], values.get(name))
                values[name] = wire[key] if better else values.get(name)
                is_best |= better and name == followed
            if name in values:
                wire[name] = values[name]
        wire["is_best"] = is_best
        return values

    def keep(self, values: dict[str, float | None]) -> None:
        self.values = values

    def warnings(self, wire: dict[str, Any]) -> list[str]:
        best = self._chosen
        if best and best[4:] not in wire and self._once.is_new("best"):
            return [f"best is {best!r}, but the epoch has no {best[4:]!r}, so is_best is false"]
        return []


def _is_better(name: str, value: object, best: float | None) -> bool:
    if not isinstance(value, int | float):
        return False
    return best is None or (value < best if name.startswith("min_") else value > best)

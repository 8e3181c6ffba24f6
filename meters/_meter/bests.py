"""The best values of any epoch so far."""

from collections.abc import Iterable, Sequence
from typing import Any

from meters._errors import label_text, warn
from meters.metrics._base import Metric

_GIVEN_ERRORS = ("min_top1_err", "min_top5_err")  # A trainer can feed these without any metric.


class Bests:
    def __init__(self, best: str | None, metrics: Sequence[Metric]) -> None:
        if best is not None:
            best = label_text("best", best)
            if not best.startswith(("min_", "max_")) or not best[4:]:
                raise ValueError(f"best must be a key after min_ or max_, such as 'min_loss', not {best!r}")
        self.chosen = best
        self._mains = [*(metric.bests[0] for metric in metrics), *_GIVEN_ERRORS]
        self._always = [*(name for metric in metrics for name in metric.bests), *_GIVEN_ERRORS]
        self.names = [*self._always, best or "min_loss"]
        self.values: dict[str, float | None] = {}  # None where a key was fed, but has had no best.
        self._warned = False

    def judge(
        self, wire: dict[str, Any], earlier: Iterable[dict[str, float | None]]
    ) -> dict[str, float | None]:
        """Write the bests and `is_best` into an epoch record, and return the new bests."""
        values: dict[str, float | None] = {}
        for each in earlier:
            for name, value in each.items():
                if name not in values or _is_better(name, value, values[name]):
                    values[name] = value
        fed = (name for name in self._mains if name in values or name[4:] in wire)
        followed = self.chosen or next(fed, "min_loss")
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

    def warn_if_missing(self, wire: dict[str, Any]) -> None:
        if self.chosen and self.chosen[4:] not in wire and not self._warned:
            self._warned = True
            warn(f"best is {self.chosen!r}, but the epoch has no {self.chosen[4:]!r}, so is_best is false")


def _is_better(name: str, value: object, best: float | None) -> bool:
    if not isinstance(value, int | float):
        return False
    return best is None or (value < best if name.startswith("min_") else value > best)

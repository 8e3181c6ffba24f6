"""The protocol that users write their own metrics to."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any


class Metric(ABC):
    """A metric as sums that add up over batches, and a formula on their totals.

        class Brier(Metric):
            keys = {"brier": "min"}

            def sums(self, preds, labels):
                return {"error": ((preds - labels) ** 2).sum(), "rows": len(labels)}

            def compute(self, sums):
                return {"brier": sums["error"] / sums["rows"]}

    The meter drops padding, adds in 64 bits without waiting for the device, reduces over ranks, and saves and
    resumes. So a metric holds no totals of its own, and meters can share one.
    """

    keys: Mapping[str, str | None]
    """Each key of the result, and its best: `"min"`, `"max"`, or None for none. The first is the main key."""
    epoch_only: bool = False
    """Whether iteration records go without it."""
    ignore_index: int | None = None
    """A label that `sums` leaves out, so that the meter leaves its loss out too."""

    @abstractmethod
    def sums(self, preds: Any, labels: Any) -> Mapping[str, Any]:
        """Numbers, arrays or tensors for one batch, with the same names and shapes every time.

        The inputs are detached, without padding, and on their device. An empty batch is never passed.
        """

    @abstractmethod
    def compute(self, sums: Mapping[str, Any]) -> Mapping[str, Any]:
        """A value for each of `keys`, from the totals as NumPy values. A vector becomes `key/<index>`."""

    def check(self, sums: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise a ValueError if one batch's sums, now on the host, show bad input."""

    @property
    def identity(self) -> str:
        """What a checkpoint knows the metric by. It should name the settings that change the sums."""
        return type(self).__name__

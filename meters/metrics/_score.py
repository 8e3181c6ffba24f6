"""Any function of a whole epoch's predictions and labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from meters._errors import label_text
from meters._runtime.arrays import Array, HostArray, as_array, to_numpy_if_on_host
from meters.metrics._base import (
    NONFINITE_BATCH,
    Contribution,
    KeptRows,
    MetricInputs,
    Scorer,
    checked_best,
    keep_rows,
)
from meters.metrics._external import call, record_values


@dataclass(frozen=True)
class Score(Scorer):
    """Writes `function(preds, labels)` of the whole epoch's NumPy arrays under `name`.

    An example is `Score("kappa", cohen_kappa_score)`. `best` is `"max"`, `"min"`, or None for none.

    Mind the order: scikit-learn's functions take the labels first. Every row is kept until the epoch ends.
    """

    name: str
    function: Callable[[Any, Any], Any]
    _: KW_ONLY
    best: Literal["min", "max"] | None = "max"

    epoch_only = has_vectors = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", label_text("name", self.name))
        checked_best(self.best)
        if not callable(self.function):
            raise TypeError(f"function must take preds and labels, not be {self.function!r}")

    def __str__(self) -> str:
        return self.identity

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def bests(self) -> tuple[str, ...]:
        return (f"{self.best}_{self.name}",) if self.best else ()

    @property
    def identity(self) -> str:
        return f"Score({self.name!r})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        if batch.labels is None:
            raise ValueError(f"preds was given without labels, which {self} needs")
        preds, labels = _rows("preds", batch.preds), _rows("labels", batch.labels)
        if not preds.ndim or preds.shape[:1] != labels.shape[:1]:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)} and labels {tuple(labels.shape)}; "
                f"{self} needs a row of each for each sample"
            )
        if batch.padding is not None:
            preds, labels = batch.padding.cut("preds", preds), batch.padding.cut("labels", labels)
        return (preds, labels) if len(preds) else ()

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        if measured and measured[0].dtype.kind == "f" and np.isnan(measured[0]).any():
            return NONFINITE_BATCH
        return keep_rows(*measured)

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, Any]:
        result = call(str(self), self.function, *rows) if rows else None
        return record_values(str(self), {self.name: result})


def _rows(name: str, value: Any) -> Array:
    """Numbers, or text."""
    if isinstance(value, list | tuple | np.ndarray) and len(value) and all(isinstance(x, str) for x in value):
        return np.asarray(value, str)
    return to_numpy_if_on_host(as_array(name, value))

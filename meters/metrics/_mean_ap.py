"""Mean average precision, for multi-label data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from meters._runtime.arrays import Array, HostArray, to_numpy_if_on_host
from meters.metrics._average_precision import (
    as_floats,
    check_multi_label,
    check_targets,
    mean_average_precision,
    split_targets,
)
from meters.metrics._base import (
    Contribution,
    KeptRows,
    MetricInputs,
    Scorer,
    keep_rows,
)


@dataclass(frozen=True)
class MeanAP(Scorer):
    """`map`, from `(N, C)` scores and `(N, C)` labels of 0 and 1.

    Ties count as in scikit-learn. Classes with no positive are skipped.
    """

    keys = ("map",)
    identity = "MeanAP()"
    epoch_only = True

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        preds, labels = batch.preds_and_labels(self)
        check_multi_label(preds, labels)
        return to_numpy_if_on_host(preds), *split_targets(labels)

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        scores, positive, others = measured
        check_targets(others)
        return keep_rows(as_floats(scores), positive)

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, float | None]:
        return {"map": mean_average_precision(*rows)}

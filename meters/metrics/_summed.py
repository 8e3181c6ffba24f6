"""A user's `Metric`, as a `Scorer`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from meters._errors import label_text
from meters._runtime.arrays import Array, HostArray, as_array
from meters.metrics._base import (
    EMPTY_BATCH,
    NONFINITE_BATCH,
    Contribution,
    KeptRows,
    MetricInputs,
    MetricState,
    Scorer,
)
from meters.metrics._external import as_64_bits, call, inputs, record_values
from meters.metrics._metric import Metric


class Summed(Scorer):
    has_vectors = True

    def __init__(self, metric: Metric) -> None:
        self._metric, keys = metric, getattr(metric, "keys", None)
        if (
            not isinstance(keys, Mapping)
            or not keys
            or not all(b in ("min", "max", None) for b in keys.values())
        ):
            raise ValueError(
                f"metrics: {self}.keys must map each key to 'min', 'max' or None, "
                f"as {{'brier': 'min'}} does, not be {keys!r}"
            )
        self._bests = {label_text(f"metrics: a key of {self}", key): best for key, best in keys.items()}
        self._identity = label_text(f"metrics: {self}.identity", metric.identity)
        self.epoch_only, self.ignore_index = bool(metric.epoch_only), metric.ignore_index

    def __str__(self) -> str:
        return type(self._metric).__name__

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self._bests)

    @property
    def bests(self) -> tuple[str, ...]:
        return tuple(f"{best}_{key}" for key, best in self._bests.items() if best)

    @property
    def identity(self) -> str:
        return self._identity

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        given = inputs(batch)
        return () if given is None else call(f"{self}.sums", self._sums, *given)

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        if not measured:
            return EMPTY_BATCH
        sums = {name: as_64_bits(name, value) for name, value in zip(measured[0], measured[1:], strict=True)}
        if not all_finite(sums):
            return NONFINITE_BATCH
        if getattr(self._metric.check, "__func__", None) is not Metric.check:
            call(str(self), self._metric.check, {name: value[()] for name, value in sums.items()})
        return Contribution(state=MetricState(sums))

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, Any]:
        if not sums:
            return dict.fromkeys(self._bests)
        with np.errstate(all="ignore"):  # 0 / 0 is a value that is undefined, and is written as null.
            copies = {name: np.array(value)[()] for name, value in sums.items()}
            results = call(f"{self}.compute", self._metric.compute, copies)
        if not isinstance(results, Mapping):
            raise ValueError(
                f"{self}.compute must return a mapping of its keys, not {type(results).__name__}"
            )
        if missing := [key for key in self._bests if key not in results]:
            raise ValueError(f"{self}.compute didn't return {missing[0]!r}, which is one of its keys")
        if unexpected := [key for key in results if key not in self._bests]:
            raise ValueError(f"{self}.compute returned {unexpected[0]!r}, which is not one of its keys")
        return record_values(str(self), {key: results[key] for key in self._bests})

    def _sums(self, preds: Any, labels: Any) -> list[Any]:
        sums = self._metric.sums(preds, labels)
        if not isinstance(sums, Mapping) or not sums or not all(isinstance(name, str) for name in sums):
            raise ValueError(f"it must return a mapping of names to numbers, not {type(sums).__name__}")
        return [tuple(sums), *map(_checked_sum, sums, sums.values())]


def _checked_sum(name: str, value: Any) -> Array:
    if isinstance(value, float) or (type(value) is np.ndarray and value.dtype.char == "d"):
        return np.asarray(value)
    return as_array(f"the sum {name!r}", value)


def all_finite(sums: Mapping[str, HostArray]) -> bool:
    for value in sums.values():
        if value.dtype.kind == "f" and not (
            np.isfinite(value).all() if value.size > 32 else all(map(math.isfinite, value.ravel().tolist()))
        ):
            return False
    return True

"""A TorchMetrics object, whose states the meter adds up, reduces and saves."""

import copy
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from meters._errors import label_text
from meters._runtime.arrays import (
    Array,
    HostArray,
    as_array,
    is_tensor,
    loaded_torch,
    to_device_of,
    to_numpy_if_on_host,
)
from meters.metrics._base import (
    EMPTY_BATCH,
    NONFINITE_BATCH,
    Contribution,
    KeptRows,
    MetricInputs,
    MetricState,
    Scorer,
    checked_best,
)
from meters.metrics._external import as_64_bits, call, inputs, record_values
from meters.metrics._summed import all_finite


def is_torchmetrics(thing: object) -> bool:
    library = sys.modules.get("torchmetrics")
    return library is not None and isinstance(thing, library.Metric | library.MetricCollection)


class TorchMetric(Scorer):
    """A TorchMetrics metric or collection, as in `TorchMetric(MulticlassAUROC(10), name="auroc")`.

    The keys are `name`, or those of the result, below `name/` if there is one. `best` is for the first.

    A copy of the object sees each batch alone, from empty states. What it then holds is added up or kept,
    and for the result it gets all of that back, as it would from as many ranks as there were batches.
    """

    epoch_only = has_vectors = True

    def __init__(
        self, metric: Any, *, name: str | None = None, best: Literal["min", "max"] | None = "max"
    ) -> None:
        if not is_torchmetrics(metric):
            raise TypeError(f"metric must be a TorchMetrics metric or collection, not {metric!r}")
        self._name, self._best = None if name is None else label_text("name", name), checked_best(best)
        self._metric = copy.deepcopy(metric)
        self._device: Any = None
        self._parts = []  # The metric, a collection's members, and what a wrapper holds.
        for part in filter(is_torchmetrics, self._metric.modules()):
            if hasattr(part, "_defaults"):
                part.sync_on_compute = part._to_sync = part.compute_on_cpu = False
                self._parts.append(part)
            else:  # Members would be grouped by whether their states are equal after one batch.
                part._enable_compute_groups, part._groups_checked, part._groups = False, False, {}
        is_collection = not hasattr(self._metric, "_defaults")
        self._keys = tuple(map(self._key, self._metric.keys())) if is_collection else (self._key(None),)
        ignored = {getattr(part, "ignore_index", None) for part in self._parts} - {None}
        self.ignore_index = ignored.pop() if len(ignored) == 1 else None
        self._main = self._keys[0] if self._keys else None

    def __str__(self) -> str:
        return f"TorchMetric({type(self._metric).__name__})"

    @property
    def keys(self) -> tuple[str, ...]:
        """As far as they are known before there is a result."""
        return self._keys

    @property
    def bests(self) -> tuple[str, ...]:
        return (f"{self._best}_{self._main}",) if self._best and self._main else ()

    @property
    def identity(self) -> str:
        return f"TorchMetric({', '.join(type(part).__name__ for part in self._parts)})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        given = inputs(batch)
        return () if given is None else call(str(self), self._states_after, *map(_as_tensors, given))

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        if not measured:
            return EMPTY_BATCH
        if measured[1]:
            return NONFINITE_BATCH  # An argmax would take the NaN for the highest score.
        sums, columns, arrays = {}, [], iter(measured[2:])
        for (name, part, state), count in zip(self._states(), measured[0], strict=True):
            values = [np.asarray(next(arrays)) for _ in range(count)]
            if _is_sum(part, state):
                sums[name] = as_64_bits(name, values[0])
            else:
                columns += _flattened(values)
        has_nan = any(column.dtype.kind == "f" and np.isnan(column).any() for column in columns)
        if has_nan or not all_finite(sums):
            return NONFINITE_BATCH
        return Contribution(state=MetricState(sums, tuple(columns)))

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, Any]:
        if not sums and not rows:
            return dict.fromkeys(self._keys)
        result = call(str(self), self._compute, sums, rows)
        named = result if isinstance(result, Mapping) else {None: result}
        named = {key: _stacked(value) for key, value in named.items()}
        values = record_values(str(self), {self._key(key): value for key, value in named.items()})
        # The main key is the first whose `higher_is_better` doesn't contradict `best`.
        members = dict(self._metric.items()) if hasattr(self._metric, "items") else {}
        contradicts_best = {
            key: getattr(members.get(key), "higher_is_better", None) is (self._best == "min") for key in named
        }
        ordered = map(self._key, sorted(named, key=contradicts_best.__getitem__))
        self._main = next((key for key in ordered if not isinstance(values.get(key, []), list)), None)
        return values

    def _key(self, key: str | None) -> str:
        if key is None:
            return self._name or type(self._metric).__name__
        return key if self._name is None else f"{self._name}/{key}"

    def _states(self) -> Iterator[tuple[str, Any, str]]:
        for index, part in enumerate(self._parts):
            for state in part._defaults:
                yield f"{index}.{state}", part, state

    def _move_beside(self, tensor: Any) -> None:
        """To the device of `tensor`; or with None, to the host, where the result is computed."""
        if tensor is None:
            tensor = loaded_torch().empty(0, device="cpu")
        if tensor.device != self._device:
            # `to` calls `_apply` too, but with copies that wait for the device, at each epoch's first update.
            self._metric._apply(lambda state: to_device_of(state, tensor))
            self._device = tensor.device

    def _reset_states(self) -> None:
        for _, part, state in self._states():
            default = part._defaults[state]
            setattr(part, state, default.clone() if is_tensor(default) else [])
        for part in self._parts:
            part._computed, part._update_count = None, 1

    def _states_after(self, preds: Any, labels: Any) -> list[Any]:
        """How many arrays each state has after this batch; whether `preds` has a NaN; those arrays."""
        self._move_beside(next(_tensors_in([preds, labels]), None))
        self._reset_states()
        self._metric.update(*([preds] if labels is None else [preds, labels]))
        has_nan = is_tensor(preds) and preds.is_floating_point() and preds.isnan().any()
        counts, arrays = [], []
        for _, part, state in self._states():
            value = getattr(part, state)
            values = value if isinstance(value, list) else [value]
            counts.append(len(values))
            values = [value - part._defaults[state]] if _is_sum(part, state) else values
            arrays += [to_numpy_if_on_host(as_array(f"the state {state!r}", each)) for each in values]
        return [tuple(counts), to_numpy_if_on_host(has_nan) if has_nan is not False else False, *arrays]

    def _compute(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Any:
        torch, pairs = loaded_torch(), zip(rows[::2], rows[1::2], strict=True)
        self._move_beside(None)
        self._reset_states()
        for name, part, state in self._states():
            if _is_sum(part, state):
                value = torch.tensor(sums[name])
                value = value + part._defaults[state].to(value.dtype)
            else:
                value = [torch.tensor(array) for array in _unflattened(*next(pairs))]
                if is_tensor(part._defaults[state]):
                    reduce = part._reductions[state]
                    value = value[0] if len(value) == 1 else (reduce or _same)(torch.stack(value))
            setattr(part, state, value)
        try:
            return self._metric.compute()
        finally:
            self._reset_states()


def _is_sum(part: Any, state: str) -> bool:
    sums = sys.modules["torchmetrics.utilities.data"].dim_zero_sum
    return part._reductions[state] is sums and is_tensor(part._defaults[state])


def _stacked(value: Any) -> Any:
    """Some results are a tuple of values."""
    return (
        loaded_torch().stack(list(value))
        if isinstance(value, list | tuple) and all(x.ndim == 0 for x in value)
        else value
    )


def _same(value: Any) -> Any:
    return value


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_as_tensors, value))
    return loaded_torch().tensor(value.copy()) if isinstance(value, np.ndarray) else value


def _tensors_in(value: Any) -> Iterator[Any]:
    if is_tensor(value):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(each)


def _flattened(arrays: Sequence[HostArray]) -> list[HostArray]:
    """Arrays of any shapes as two columns: all their elements, and each one's number of axes and shape."""
    elements = [array.reshape(-1) for array in arrays if array.size] or [np.zeros(0, bool)]
    shapes = [number for array in arrays for number in (array.ndim, *array.shape)]
    return [np.concatenate(elements), np.array(shapes, np.int64)]


def _unflattened(elements: HostArray, shapes: HostArray) -> Iterator[HostArray]:
    numbers, start = iter(shapes.tolist()), 0
    for axes in numbers:
        shape = [next(numbers) for _ in range(axes)]
        end = start + math.prod(shape)
        yield elements[start:end].reshape(shape)
        start = end

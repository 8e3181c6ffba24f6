"""Calling users' metrics and TorchMetrics: preparing their inputs, and checking their errors and results."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from meters._errors import label_text
from meters._runtime.arrays import HostArray, as_array, is_on_device, is_tensor, to_device_of, to_numpy
from meters.metrics._base import MetricInputs, Padding

T = TypeVar("T")


def call(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Whatever `function` raises becomes a ValueError that names the metric."""
    try:
        return function(*arguments)
    except Exception as error:
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise ValueError(f"{name}: {kind}{error}") from error


def inputs(batch: MetricInputs) -> tuple[Any, Any] | None:
    """`preds` and `labels`, detached, without padding, and on one device. None if no sample is left."""
    preds, labels = _plain("preds", batch.preds), _plain("labels", batch.labels)
    if batch.padding is not None:
        preds, labels = _cut("preds", preds, batch.padding), _cut("labels", labels, batch.padding)
    if is_tensor(preds) and (is_on_device(preds) or not is_on_device(labels)):
        labels = _beside(labels, preds)
    elif is_tensor(labels):
        preds = _beside(preds, labels)
    return None if _is_empty(preds) and (labels is None or _is_empty(labels)) else (preds, labels)


def as_64_bits(name: str, value: Any) -> HostArray:
    """A number, an array or a tensor, as int64 or float64. This waits for a device."""
    if type(value) is np.ndarray and value.dtype.char in "dl" and value.itemsize == 8:
        return value
    array = as_array(name, value)
    array = to_numpy(array.cpu() if is_tensor(array) else array)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)


def record_values(metric: str, results: Mapping[str, Any]) -> dict[str, Any]:
    """A result as keys of a record: a vector becomes `key/<index>`, a matrix rows, and a NaN None."""
    values: dict[str, Any] = {}
    for key, result in results.items():
        key = call(metric, label_text, "a key of its result", key)
        if result is None or isinstance(result, float):
            values[key] = None if result is None else _finite(float(result))
            continue
        if isinstance(result, list | tuple) and any(map(is_tensor, result)):
            raise ValueError(
                f"{metric}: the result {key!r} is several tensors, such as a curve, and no value to log"
            )
        array = call(metric, as_64_bits, f"the result {key!r}", result)
        if array.ndim == 1:
            values |= {f"{key}/{index}": _finite(each) for index, each in enumerate(array.tolist())}
        else:
            values[key] = np.where(np.isfinite(array), array, None).tolist()  # type: ignore[call-overload]
    return values


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _plain(name: str, value: Any) -> Any:
    if is_tensor(value):
        if hasattr(value, "placements"):
            return as_array(name, value)
        return value.detach() if value.requires_grad else value
    if isinstance(value, np.ndarray):
        return as_array(name, value) if value.dtype.kind in "fiub" else value
    if isinstance(value, Mapping):
        return {key: _plain(f"{name}[{key!r}]", each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        if not any(is_tensor(each) or isinstance(each, np.ndarray) for each in value):
            try:
                return as_array(name, value)
            except (TypeError, ValueError):
                pass  # Text, or rows of different lengths.
        parts = [_plain(name, each) for each in value]
        return parts if isinstance(value, list) else tuple(parts)
    return value


def _cut(name: str, value: Any, padding: Padding) -> Any:
    """A list holds samples. A mapping, or a tuple of arrays, holds several things for each."""
    if isinstance(value, dict):
        return {key: _cut(f"{name}[{key!r}]", each, padding) for key, each in value.items()}
    if isinstance(value, tuple) and all(hasattr(each, "ndim") for each in value):
        return tuple(_cut(name, each, padding) for each in value)
    return padding.cut(name, value) if hasattr(value, "ndim") or isinstance(value, list | tuple) else value


def _beside(value: Any, tensor: Any) -> Any:
    is_numbers = is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiub")
    return to_device_of(value, tensor) if is_numbers else value


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict | tuple):
        return all(map(_is_empty, value.values() if isinstance(value, dict) else value))
    return bool(value.shape[:1] == (0,) if hasattr(value, "shape") else value == [])

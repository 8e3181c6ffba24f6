"""A trainer's values, in whatever form they come, as numbers of our own."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from meters._errors import label_text
from meters._runtime.arrays import HostArray, as_array, is_pending, snapshot
from meters.schemas._patterns import patterns_of

# A number; an array of one number per sample; or a tensor of either kind that is still on its device.
Value = Any

_ROUNDING = 1e-3


def take(name: str, value: Any, *, one_is_a_sample: bool = False) -> Value:
    """A snapshot of the value called `name`."""
    if type(value) is float:
        return value
    if type(value) is int:
        return value if abs(value) < 2**63 else _wide(value)
    array = as_array(name, value)
    shape = array.shape
    if shape:
        size = math.prod(shape)
        if size != shape[0]:
            raise ValueError(f"{name} has shape {tuple(shape)}; pass one number, or one number per sample")
        if size != 1 or one_is_a_sample:
            return snapshot(array.reshape(-1))
    return snapshot(array.reshape(())) if is_pending(array) else array.item()


def take_one(name: str, value: Any) -> Value:
    taken = take(name, value)
    if is_per_sample(taken):
        raise ValueError(f"{name} has {len(taken)} numbers; pass one")
    return taken


def is_per_sample(value: Value) -> bool:
    return type(value) is not float and getattr(value, "ndim", 0) == 1


def fetched(array: HostArray) -> Value:
    return array if array.ndim else array.item()


def flatten(name: str, mapping: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, their keys joined with `/`. None is a value that wasn't given."""
    if type(mapping) is not dict and not isinstance(mapping, Mapping):
        raise TypeError(f"{name} must be a mapping of names to values, not {type(mapping).__name__}")
    for key, value in mapping.items():
        if type(key) is not str or not key:
            key = label_text(f"a key of {name}", key)
        if type(value) is not float and isinstance(value, Mapping):
            yield from flatten(name, value, f"{prefix}{key}/")
        elif value is not None:
            yield prefix + key, value


def learning_rates(lr: Any) -> dict[str, Value]:
    """`lr` for the first rate, and with several, `lr/<name or index>` for each."""
    rates: dict[str, Value] = {}
    for key, rate in _named_rates("lr", lr):
        # Two parameter groups may have the same name.
        rates[f"{key}/{len(rates)}" if key in rates else key] = take_one(key, rate)
    if not rates:
        raise ValueError("lr holds no learning rate")
    first = {"lr": next(iter(rates.values()))}
    return first | rates if len(rates) > 1 else first


def _named_rates(key: str, lr: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(lr, "param_groups"):
        groups = lr.param_groups
        for index, group in enumerate(groups):
            if group.get("lr") is None:
                raise ValueError(
                    f"{key} is an optimizer whose group {index} has no 'lr'; pass the rate itself"
                )
            name = index if group.get("name") in (None, "") else group["name"]
            yield _below(key, name) if len(groups) > 1 else key, group["lr"]
    elif isinstance(lr, Mapping | list | tuple):
        for name, each in lr.items() if isinstance(lr, Mapping) else enumerate(lr):
            yield from _named_rates(_below(key, name), each)
    else:
        yield key, lr


def _below(key: str, name: object) -> str:
    return f"{key}/{label_text('a name in lr', name if isinstance(name, str) else str(name))}"


def in_range(key: str, value: Value) -> Value:
    """Refuse a finite value that would make the record invalid, such as an error of 150%.

    One that is out by a rounding error is moved in: `100 - 45 * (100 / 45)` is negative in float32.
    """
    for pattern in patterns_of(key):
        if type(value) is float and pattern.low <= value <= pattern.high:
            continue
        numbers = np.asarray(value, np.float64)
        inside = np.where(np.isfinite(numbers), numbers.clip(pattern.low, pattern.high), numbers)
        if len(bad := numbers[~np.isclose(numbers, inside, rtol=0, atol=_ROUNDING, equal_nan=True)]):
            raise ValueError(f"{key} {pattern.fault(float(bad[0]))}, not {bad[0]}")
        value = fetched(inside)
    return value


def _wide(value: int) -> float:
    """An int beyond 64 bits, such as a count of FLOPs."""
    try:
        return float(value)
    except OverflowError:
        return math.inf

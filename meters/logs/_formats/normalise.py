"""Gives the columns of other tools' records our types."""

import math
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from meters.logs._decode.batch import Batch, typed_column, whole
from meters.logs._decode.dtypes import Array, durations, progress, python_values
from meters.schemas._fields import LONGEST_ETA

TEXT_KEYS = frozenset({"epoch", "iter", "cur_epoch", "cur_iter", "eta", "name", "mode", "split"})


def normalise(batch: Batch) -> Batch:
    """Quoted numbers become numbers, and infinities null. Positions and the ETA get their own types."""
    batch = batch.with_quoted_numbers(but=TEXT_KEYS)
    columns = {key: _with_nulls(column) for key, column in batch.columns.items()}
    for key, convert in (("epoch", progress), ("iter", progress), ("step", whole), ("eta", durations)):
        if (
            key in batch
            and not batch[key].dtype.names
            and not (key == "step" and batch[key].dtype == np.int64)
        ):
            numbers = batch.counts(key)
            is_fit = ~np.isnan(numbers) if key == "eta" else numbers == np.floor(numbers)
            columns[key] = converted(columns[key], numbers, is_fit, convert)
    return batch.assign(**columns)


def converted(column: Array, numbers: Array, is_fit: Array, convert: Callable[[Array], Array]) -> Array:
    """`convert(numbers)` in the rows that the mask selects. The others stay as they were written."""
    if is_fit.all():
        return convert(numbers)
    if not is_fit.any():
        return column
    mixed = _with_nulls(column.astype(object)).astype(object)
    mixed[is_fit] = python_values(convert(numbers[is_fit]))
    return mixed


def _with_nulls(column: Array) -> Array:
    """What isn't finite is null: NaN among floats, and None among objects."""
    if column.dtype == object:
        return typed_column([None if type(x) is float and not math.isfinite(x) else x for x in column])
    is_infinite = column.dtype.kind == "f" and np.isinf(column).any()
    return np.where(np.isinf(column), np.nan, column) if is_infinite else column


def is_non_negative(value: Any) -> TypeGuard[float]:
    """Whether it is a number from 0 up to the largest that a position, a size or a duration may be."""
    return type(value) in (int, float) and 0 <= value <= LONGEST_ETA

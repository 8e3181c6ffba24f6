"""Column types for the values that a record holds as text, such as `"3/90"` and `"1:02:03"`.

They stay numbers all the way to a table. The text is made only when a record is asked for.
"""

import math
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from meters.schemas._fields import Ram, write_size

Array = NDArray[Any]

PROGRESS = np.dtype([("current", float), ("total", float)])  # The total is NaN where it is unknown.
DURATION = np.dtype([("seconds", float)])
SIZE = np.dtype([("gib", float)])
MEMORY = np.dtype([("used", float), ("total", float)])  # In GiB.

_WRITERS: dict[np.dtype[Any], Callable[..., str]] = {
    PROGRESS: lambda current, total: f"{current:.0f}" if math.isnan(total) else f"{current:.0f}/{total:.0f}",
    DURATION: lambda seconds: str(timedelta(seconds=seconds)),
    SIZE: lru_cache(maxsize=256)(write_size),
    MEMORY: lambda used, total: str(Ram(used, total)),
}


def progress(current: Array, total: ArrayLike = np.nan) -> Array:
    """A total below `current` was wrong, and is left out."""
    column = np.empty(len(current), PROGRESS)
    column["current"], column["total"] = current, np.where(current <= np.asarray(total), total, np.nan)
    return column


def durations(seconds: Array) -> Array:
    return np.round(seconds.astype(float), 6).view(DURATION)


def sizes(gib: Array) -> Array:
    return gib.astype(float).view(SIZE)


def memory(used: Array, total: Array) -> Array:
    return np.column_stack([used, total]).view(MEMORY).ravel()


def is_formatted(column: object) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.names is not None


def python_values(column: Array) -> list[Any]:
    """The column's values, with those of this file's types as text."""
    values: list[Any] = column.tolist()
    return [_WRITERS[column.dtype](*fields) for fields in values] if column.dtype.names else values

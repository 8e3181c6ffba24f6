"""Many records as columns, and the loop that lets a rule skip those in which nothing happens.

Each rule is written for one record at a time. For a long log it also has a `skip`, which shows with NumPy
that a stretch of records is quiet, and moves the rule's state over it. A `skip` may always stop early, so it
needs only a sufficient condition. Every finding is still made by the code for one record.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from meters._health.finding import LARGEST_COUNT, Position
from meters.schemas._base import RecordDict

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
KeyFilter = Callable[[str], bool]

TRAIN_TYPES = ("train_iter", "train_epoch")
VAL_TYPES = ("val_epoch", "test_epoch")

MIN_STRETCH = 16  # Fewer records than this are judged faster one by one.
# The records that one `skip` looks at. Work past the first event is wasted, so this follows their spacing.
_MIN_REACH, _FIRST_REACH, _MAX_REACH = 256, 2048, 8192
_MAX_BACKOFF = 512


class RecordColumns(Protocol):
    """Consecutive records of one file. Each column has a row for each record, and must not be changed."""

    @property
    def index(self) -> NDArray[np.int64]:
        """Each record's number in its log."""

    @property
    def types(self) -> Collection[str]: ...

    def of_type(self, *types: str) -> Mask: ...

    def keys_where(self, wanted: KeyFilter, *types: str) -> list[str]:
        """The wanted keys that some record of these types has."""

    def by_keys(self, number: Callable[[Collection[str]], float], *types: str) -> Floats:
        """A number that depends only on a record's keys. It is NaN for records of other types."""

    def has(self, key: str) -> Mask: ...

    def is_null(self, key: str) -> Mask: ...

    def numbers(self, key: str) -> Floats:
        """As `finite_number` gives them, with NaN for None. `epoch` and `iter` are without their totals."""

    def nonfinite(self) -> tuple[Indices, list[Any]]:
        """The rows whose `nonfinite` isn't empty, and its values there."""

    def position(self, row: int) -> Position: ...

    def record(self, row: int, wanted: KeyFilter) -> RecordDict:
        """With the wanted keys, and those that its `nonfinite` names."""


class Quiet(NamedTuple):
    """How many of some values a rule has nothing to say about, and how to move it over the first few."""

    length: int
    advance: Callable[[int], None]


def skip_or_add(start: int, stop: int, skip: Callable[[int, int], int], add: Callable[[int], object]) -> None:
    """Goes through a range of rows. `skip(start, stop)` returns the first row that it didn't pass."""
    reach, backoff = _FIRST_REACH, 1
    while start < stop:
        limit = min(start + reach, stop)
        passed = skip(start, limit) - start if limit - start >= MIN_STRETCH else 0
        start += passed
        reach = min(max(2 * passed, _MIN_REACH), _MAX_REACH) if passed else reach
        backoff = 1 if passed >= 2 * MIN_STRETCH else backoff
        if start < limit:
            for row in range(start, min(start + backoff, stop)):
                add(row)
            # Where something happens all the time, the attempts to skip must cost next to nothing.
            start, backoff = start + backoff, min(2 * backoff, _MAX_BACKOFF)


def rows_in(rows: Indices, start: int, stop: int) -> Indices:
    """`rows` is sorted."""
    return rows[rows.searchsorted(start) : rows.searchsorted(stop)]


def next_row(rows: Indices, start: int, stop: int) -> int:
    """The first of the sorted `rows` in the range, or else `stop`."""
    at = rows.searchsorted(start)
    return min(int(rows[at]), stop) if at < len(rows) else stop


def first_of(rows: Indices, default: int) -> int:
    return int(rows[0]) if len(rows) else default


def whole_numbers(numbers: Floats) -> Floats:
    """As `whole_number` gives them, with NaN for None."""
    return np.where((numbers == np.floor(numbers)) & (abs(numbers) < LARGEST_COUNT), numbers, np.nan)

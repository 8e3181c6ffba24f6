"""Rows that have the same keys, as typed columns. Decoders make them, and formats rename them."""

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from meters.logs._decode.dtypes import Array, python_values
from meters.logs._decode.item import Item
from meters.logs._decode.literals import number_or_text
from meters.schemas._fields import LONGEST_ETA

TEXT = "_text"  # The only column of plain lines.

_number_or_text = lru_cache(maxsize=256)(number_or_text)  # Labels repeat, and failing to read one is slow.


@dataclass(frozen=True, slots=True)
class Batch:
    """A column holds integers, floats, one of `dtypes.py`'s types, or else objects. It is never changed.

    The batches of a file interleave, as its train and val lines do.
    """

    order: Array  # Each row's place among the file's rows, ascending.
    lines: Array
    columns: dict[str, Array]
    sources: Mapping[str, str] = field(
        default_factory=dict
    )  # What the file calls a renamed column; "" if added.
    tagged: bool = False  # As in `Item`.
    alone: bool = True

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __contains__(self, key: object) -> bool:
        return key in self.columns

    def __getitem__(self, key: str) -> Array:
        return self.columns[key]

    def numbers(self, key: str) -> Array:
        """Floats, with NaN where there is no number, or no such column."""
        column = self.columns.get(key)
        if column is None or column.dtype.names:
            return np.full(len(self), np.nan)
        if column.dtype == object:
            return np.array([x if type(x) in (int, float) else np.nan for x in column], float)
        return column.astype(float, copy=False)

    def counts(self, key: str) -> Array:
        """The same, with NaN also for what can't be a position, a size or a duration."""
        numbers = self.numbers(key)
        is_count = (numbers >= 0) & (numbers <= LONGEST_ETA)
        return numbers if is_count.all() else np.where(is_count, numbers, np.nan)

    def holds(self, key: str, *types: type) -> Array:
        """A mask of the rows whose value has one of these types."""
        column = self.columns.get(key)
        if column is not None and column.dtype == object:
            return np.array([type(x) in types for x in column], bool)
        kind = None if column is None else {"i": int, "f": float}.get(column.dtype.kind)
        return np.full(len(self), kind in types)

    def is_whole(self, key: str) -> Array:
        """A mask of the rows with a whole number. One `2.0` among integers makes floats of them all."""
        numbers = self.numbers(key)
        is_whole: Array = np.isfinite(numbers) & (numbers == np.floor(numbers))
        return is_whole

    def pick(self, names: Mapping[str, str]) -> "Batch":
        """Only the columns that `names` maps to, each under its new name."""
        columns = {new: self.columns[old] for new, old in names.items()}
        return self._with(columns, {new: self.sources.get(old, old) for new, old in names.items()})

    def only(self, keys: Iterable[str]) -> "Batch":
        return self.pick({key: key for key in keys if key in self.columns})

    def without(self, *keys: str) -> "Batch":
        return self.only(key for key in self.columns if key not in keys)

    def map_names(self, rename: Callable[[str], str]) -> "Batch":
        return self.pick({rename(key): key for key in self.columns})

    def rename(self, /, **olds: str) -> "Batch":
        """`rename(loss="total_loss")`, where the old column is there and the new one isn't."""
        moved = {new: old for new, old in olds.items() if old in self and new not in self}
        if not moved:
            return self
        return self.pick({key: key for key in self.columns if key not in moved.values()} | moved)

    def assign(self, /, **values: Any) -> "Batch":
        """Add or replace columns. A single value fills its column, and None adds nothing."""
        added = {
            key: x if isinstance(x, np.ndarray) else typed_column([x]).repeat(len(self))
            for key, x in values.items()
            if x is not None
        }
        new = dict.fromkeys(added.keys() - self.columns.keys(), "")
        return self._with(self.columns | added, {**self.sources, **new})

    def __or__(self, other: "Batch") -> "Batch":
        return side_by_side([self, other])

    def with_quoted_numbers(self, but: Iterable[str] = ()) -> "Batch":
        """Text that spells a number becomes that number."""
        keys = [key for key, column in self.columns.items() if column.dtype == object and key not in but]
        read = {
            key: typed_column([_number_or_text(x) if type(x) is str else x for x in self[key]])
            for key in keys
        }
        return self._with(self.columns | read, self.sources) if read else self

    def take(self, rows: Array | slice) -> "Batch":
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self
        columns = {key: column[rows] for key, column in self.columns.items()}
        return Batch(self.order[rows], self.lines[rows], columns, self.sources, self.tagged, self.alone)

    def reordered(self, order: Array) -> "Batch":
        """The same rows, at other places in the file's order."""
        batch = Batch(order, self.lines, self.columns, self.sources, self.tagged, self.alone)
        return batch if (order[1:] >= order[:-1]).all() else batch.take(order.argsort(kind="stable"))

    def split(self, mask: Array) -> Iterator[tuple[bool, "Batch"]]:
        """The rows where the mask is true, then the others. Neither part is ever empty."""
        for value, rows in ((True, mask), (False, ~mask)):
            if rows.any():
                yield value, self.take(rows)

    def group_by(self, labels: Iterable[Hashable]) -> Iterator[tuple[Any, "Batch"]]:
        """The rows of each label, in the order in which the labels first appear."""
        groups: dict[Hashable, list[int]] = {}
        for row, label in enumerate(labels):
            groups.setdefault(label, []).append(row)
        for label, rows in groups.items():
            yield label, self.take(np.array(rows)) if len(groups) > 1 else self

    def texts(self, key: str) -> list[str | None]:
        """A column's strings, with None for other values, or for no such column."""
        if key not in self or self[key].dtype != object:
            return [None] * len(self)
        return [x if type(x) is str else None for x in self[key]]

    def dicts(self) -> Iterator[dict[str, Any]]:
        columns = map(python_values, self.columns.values())
        return (dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True))

    def map_rows(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> list["Batch"]:
        """For nested values, whose keys may differ from row to row."""
        rows = zip(self.order.tolist(), self.lines.tolist(), self.dicts(), strict=True)
        return to_batches(
            (order, Item(line, change(data), "", self.tagged, self.alone)) for order, line, data in rows
        )

    def first(self) -> dict[str, Any]:
        return next(self.take(slice(1)).dicts(), {})

    def _with(self, columns: dict[str, Array], sources: Mapping[str, str]) -> "Batch":
        return Batch(self.order, self.lines, columns, sources, self.tagged, self.alone)


def side_by_side(batches: Sequence[Batch]) -> Batch:
    """The first batch's rows with the columns of all. Of two with the same name, the later stands."""
    columns = {key: column for batch in batches for key, column in batch.columns.items()}
    sources = {key: batch.sources.get(key, key) for batch in batches for key in batch}
    return batches[0]._with(columns, sources)


def typed_column(values: Sequence[Any]) -> Array:
    """Integers or floats where they can hold all the values, and otherwise objects."""
    types = set(map(type, values))
    # `struct` is several times faster than NumPy at this.
    with suppress(struct.error):
        if types == {int}:
            return np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64)
        if types == {float} or (types == {int, float} and _may_be_floats(values)):
            return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    return np.fromiter(values, object, len(values))


def _may_be_floats(numbers: Sequence[float]) -> bool:
    """Not if that would round an integer, or if the only floats are NaNs among counts."""
    return any(type(x) is float and x - x == 0 for x in numbers) and not any(
        type(x) is int and abs(x) > 2**53 for x in numbers
    )


def whole(numbers: Array) -> Array:
    """Integers, if all the floats are whole."""
    is_whole = (np.abs(numbers) < 2**53) & (numbers == np.floor(numbers))
    return numbers.astype(np.int64) if is_whole.all() else numbers


def to_batches(items: Iterable[tuple[int, Item]], *, keeps_nulls: bool = False) -> list[Batch]:
    """Each item comes with its `order`. Unless `keeps_nulls`, a None is an absent value."""
    shapes: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
    for order, (line, data, text, tagged, alone) in items:
        if text:
            data = {TEXT: text}
        elif not keeps_nulls and None in data.values():
            data = {key: value for key, value in data.items() if value is not None}
        shapes.setdefault((tagged, alone, *data), []).append((order, line, *data.values()))
    batches = []
    for (tagged, alone, *keys), rows in shapes.items():
        orders, lines, *columns = map(typed_column, zip(*rows, strict=True))
        batches.append(Batch(orders, lines, dict(zip(keys, columns, strict=True)), {}, tagged, alone))
    return batches

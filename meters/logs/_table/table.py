"""A view of stored records as typed NumPy columns. All analysis reads records through it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meters.logs._table.pages import BlockGroup, Layout, Pages, Rows
from meters.logs._table.store import Cells, PackedStrings, RecordStore, cell_values, null_rows
from meters.logs._table.string_keys import COLUMNS_OF, read_one
from meters.schemas._base import TABLE_COLUMNS, RecordDict

Floats = NDArray[np.float64]
# A missing value is NaN in floats, NaT in times and None in objects. Integers and booleans are masked.
Column = NDArray[Any]

_KEY_OF_COLUMN = {name: key for key, names in COLUMNS_OF.items() for name in names}
_INTEGERS = {"epoch", "max_epoch", "iter", "epoch_iters", "cur_epoch", "step"}
_NUMBERS = {"step", "timestamp"}
_LEFT_OUT = {"_type", "_v", "_env", "_attempt", "_superseded"}


class Table:
    """The rows of some record types, in the order of the files. With shared `pages`, it is cheap to make."""

    def __init__(self, store: RecordStore, kinds: Sequence[str], pages: Pages | None = None) -> None:
        self._store, self._layout = store, (pages or Pages(store)).layout(kinds)
        self.order = self._layout.order
        self.unread: dict[str, int] = {}  # For each key of `columns`, how many values didn't fit its column.

    def __len__(self) -> int:
        return len(self.order)

    def __contains__(self, key: str) -> bool:
        return self._has_key(key) or (key in _KEY_OF_COLUMN and self._has_key(_KEY_OF_COLUMN[key]))

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(group.keys for group in self._layout.groups)))

    @cached_property
    def files(self) -> Column:
        return self._per_group(lambda group: group.file, np.int64)

    @cached_property
    def lines(self) -> Column:
        return self._per_group(lambda group: group.lines, np.int64)

    @cached_property
    def kinds(self) -> Column:
        return self._per_group(lambda group: group.kind, object)

    @cached_property
    def is_epoch(self) -> Column:
        return self._per_group(lambda group: group.kind.endswith("_epoch"), bool)

    def has(self, key: str) -> Column:
        """The rows that have this key, with any value."""
        column = np.zeros(len(self), bool)
        for _, rows in self._layout.having(key):
            column[rows] = True
        return column

    def record_at(self, row: int, keys: Iterable[str] | None = None) -> RecordDict:
        """With `keys`, only those of them that the record has."""
        group: BlockGroup = self._layout.groups[self._group_numbers[row]]
        index = int(group.order.searchsorted(self.order[row]))
        return group.record(index, group.keys if keys is None else filter(group.keys.__contains__, keys))

    def nans(self, key: str) -> Column:
        """The rows in which the key was NaN or infinite: by `nonfinite` in our logs, by null in others."""
        column = self.nonfinite[key] > 0 if key in self.nonfinite else np.zeros(len(self), bool)
        for group, rows in self._layout.having(key):
            for part, cells in group.parts(key, rows) if "_v" not in group.keys else ():
                if (nulls := null_rows(cells)) is not None:
                    column[part] |= nulls
        return column

    def count_nulls(self, selected: Column) -> Counter[str]:
        """For each key, the selected rows of other tools' records in which it is null."""
        counts: Counter[str] = Counter()
        for group, rows in zip(self._layout.groups, self._layout.rows, strict=True):
            for key in group.keys if "_v" not in group.keys else ():
                for part, cells in group.parts(key, rows):
                    if (nulls := null_rows(cells)) is not None:
                        counts[key] += int(np.count_nonzero(nulls & selected[part]))
        return counts

    @cached_property
    def _group_numbers(self) -> Column:
        return self._layout.group_numbers()

    def _has_key(self, key: str) -> bool:
        return any(key in group.keys for group in self._layout.groups)

    def _per_group(self, value: Callable[[BlockGroup], Any], dtype: Any) -> Column:
        column = np.empty(len(self), dtype)
        for group, rows in zip(self._layout.groups, self._layout.rows, strict=True):
            column[rows] = value(group)
        return column

    def numbers(self, name: str) -> Floats:
        """Any column as floats, `eta` in seconds. NaN is a row without a number."""
        if key := _KEY_OF_COLUMN.get(name):
            numbers: Floats = parsed_columns(self._layout, key)[COLUMNS_OF[key].index(name)]
            return numbers
        return self._stored_numbers(name)

    def numbers_at(self, row: int, names: Collection[str]) -> dict[str, float]:
        """One row of `numbers`, without reading the others."""
        record, numbers = self.record_at(row, [_KEY_OF_COLUMN.get(name, name) for name in names]), {}
        for name in names:
            value = record.get(key := _KEY_OF_COLUMN.get(name, name))
            if key in COLUMNS_OF:
                value = read_one(key, value)[COLUMNS_OF[key].index(name)] if type(value) is str else None
            numbers[name] = float(value) if isinstance(value, int | float) else np.nan
        return numbers

    def _stored_numbers(self, key: str) -> Floats:
        """Those under this very key, though a column of that name may be derived, as `max_epoch` is."""
        return self._filled(key, np.full(len(self), np.nan), (int, float, bool))

    def objects(self, key: str) -> Column:
        column = np.full(len(self), None, object)
        for rows, cells in self._layout.parts(key):
            values = cell_values(cells)
            column[rows] = np.fromiter(values, object, len(values))
        return column

    @cached_property
    def nonfinite(self) -> dict[str, Column]:
        """For each key that a record's `nonfinite` names, the count in each row."""
        counts: dict[str, Column] = {}
        for row, cell in self._layout.nonempty("nonfinite"):
            for key, number in cell.items() if isinstance(cell, dict) else ():
                # Only keys that the log has, so that KEY_LIMIT bounds these too.
                if key in self._store.keys and type(number) is int and 0 <= number < 2**48:
                    if key not in counts:
                        counts[key] = np.zeros(len(self), np.int64)
                    counts[key][row] = number
        return counts

    def columns(self) -> Iterator[tuple[str, Column]]:
        """The columns that come from the records' keys."""
        for key in self.keys:
            if key in COLUMNS_OF:
                yield from self._string_columns(key)
            elif key == "nonfinite" and self._types(key) == {dict}:
                counts, absent = self.nonfinite, ~self.has(key)
                yield key, np.ma.array(sum(counts.values(), np.zeros(len(self), np.int64)), mask=absent)
                for each, column in counts.items():
                    yield self._unused_name(f"nonfinite/{each}"), np.ma.array(column, mask=absent)
            elif key not in _LEFT_OUT and not (key == "best_by" and self._types(key) == {str}):
                name = self._unused_name(key) if key in TABLE_COLUMNS else key
                yield name, self._column(key, name)

    def columns_for_reading_back(self) -> Iterator[tuple[str, Column]]:
        """What `columns` leaves out, and the records' meaning depends on."""
        yield "_v", _masked(self._stored_numbers("_v"), np.int64)
        if self._types("best_by") == {str}:
            yield "best_by", self.objects("best_by")
        nulls: dict[int, list[str]] = {}  # An empty cell may also be an absent key.
        for group, rows in zip(self._layout.groups, self._layout.rows, strict=True):
            for key in group.keys:
                for part, cells in group.parts(key, rows):
                    if (is_null := null_rows(cells)) is not None and is_null.any():
                        selected = np.arange(*part.indices(len(self))) if isinstance(part, slice) else part
                        for row in selected[is_null].tolist():
                            nulls.setdefault(row, []).append(key)
        if nulls:
            yield "_nulls", np.fromiter(map(nulls.get, range(len(self))), object, len(self))

    def _unused_name(self, name: str) -> str:
        while self._has_key(name):
            name += "_"
        return name

    def _types(self, key: str) -> set[type]:
        types: set[type] = set()
        for _, cells in self._layout.parts(key):
            if isinstance(cells, np.ndarray):
                types.add({"f": float, "i": int}.get(cells.dtype.kind, str))
            else:
                types |= {str} if isinstance(cells, PackedStrings) else set(map(type, cells))
        return types - {type(None)}

    def _column(self, key: str, name: str) -> Column:
        types = self._types(key)
        if types and not types & {int, float} and key not in _NUMBERS:
            return _masked(self._stored_numbers(key), bool) if types == {bool} else self.objects(key)
        numbers = self._stored_numbers(key)
        if types == {int} and key != "timestamp" and not (np.abs(numbers) >= 2**63).any():
            # Filled again, since a float can't hold every large integer.
            return np.ma.array(
                self._filled(key, np.zeros(len(self), np.int64), (int,)), mask=np.isnan(numbers)
            )
        return _typed(name, numbers)

    def _filled(self, key: str, column: Column, accepted: tuple[type, ...]) -> Column:
        self.unread[key] = fill(column, self._layout.parts(key), accepted)
        return column

    def _string_columns(self, key: str) -> Iterator[tuple[str, Column]]:
        parsed, is_given = parsed_columns(self._layout, key), self.has(key)
        if (is_unread := np.isnan(parsed[0]) & is_given).any():
            for rows, cells in self._layout.parts(key):
                if (nulls := null_rows(cells)) is not None:
                    is_unread[rows] &= ~nulls
        self.unread[key] = int(np.count_nonzero(is_unread))
        return ((name, _typed(name, numbers)) for name, numbers in zip(COLUMNS_OF[key], parsed, strict=True))


def fill(column: Column, parts: Iterable[tuple[Rows, Cells]], accepted: tuple[type, ...]) -> int:
    """Copy the values of the accepted types into a blank column. Returns how many others there are."""
    unread, blank = 0, column.item(0) if len(column) else 0
    for rows, cells in parts:
        if isinstance(cells, PackedStrings):
            unread += cells.size
        elif isinstance(cells, np.ndarray):
            if cells.dtype.names:
                unread += len(cells)
            else:
                column[rows] = cells
        elif set(map(type, cells)).issubset(accepted):
            column[rows] = cells
        else:
            column[rows] = [value if type(value) in accepted else blank for value in cells]
            unread += sum(value is not None and type(value) not in accepted for value in cells)
    return unread


def parsed_columns(layout: Layout, key: str) -> Floats:
    """A row for each column that a string key becomes."""
    parsed = np.full((len(COLUMNS_OF[key]), len(layout.order)), np.nan)
    for group, rows in layout.having(key):
        for column, numbers in zip(parsed, group.parsed(key), strict=True):
            column[rows] = numbers
    return parsed


def _masked(numbers: Floats, dtype: Any) -> Column:
    missing = ~(np.abs(numbers) < 2**63)
    return np.ma.array(np.where(missing, 0, numbers).astype(dtype), mask=missing)


def _typed(name: str, numbers: Floats) -> Column:
    if name in _INTEGERS:
        return _masked(numbers, np.int64)
    if name not in ("eta", "timestamp"):
        return numbers
    # 9e9 seconds, or 285 years, is what pandas can hold.
    micros = _masked(np.round(np.where(np.abs(numbers) < 9e9, numbers, np.nan) * 1e6), np.int64)
    return np.ma.filled(micros, np.iinfo(np.int64).min).view("m8[us]" if name == "eta" else "M8[us]")

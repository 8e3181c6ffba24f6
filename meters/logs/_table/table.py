"""A view of stored records as typed NumPy columns. All analysis reads records through it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meters.logs._decode.dtypes import is_formatted
from meters.logs._table.store import (
    Block,
    Cells,
    PackedStrings,
    RecordStore,
    cell_values,
    null_rows,
    slice_cells,
)
from meters.logs._table.string_keys import COLUMNS_OF, read_all
from meters.schemas._base import TABLE_COLUMNS, RecordDict

Floats = NDArray[np.float64]
# A missing value is NaN in floats, NaT in times and None in objects. Integers and booleans are masked.
Column = NDArray[Any]

_KEY_OF_COLUMN = {name: key for key, names in COLUMNS_OF.items() for name in names}
_INTEGERS = {"epoch", "max_epoch", "iter", "epoch_iters", "cur_epoch", "step"}
_NUMBERS = {"step", "timestamp"}
_LEFT_OUT = {"_type", "_v", "_env"}


class Table:
    """The rows of some record types, in the order of the files."""

    def __init__(self, store: RecordStore, kinds: Sequence[str]) -> None:
        self._store = store
        self._blocks = blocks = store.blocks_of(kinds)
        order = np.concatenate([block.order for block in blocks] or [np.zeros(0, np.int64)])
        self.order = np.sort(order, kind="stable")
        self._rows = [_as_slice(self.order.searchsorted(block.order)) for block in blocks]
        self._cells: dict[str, list[tuple[Any, Cells]]] = {}
        for block, rows in zip(blocks, self._rows, strict=True):
            for key, cells in block.columns.items():
                self._cells.setdefault(key, []).append((rows, cells))
        self._parsed: dict[str, Floats] = {}
        self.unread: dict[str, int] = {}  # For each key, how many values didn't fit its column.

    def __len__(self) -> int:
        return len(self.order)

    def __contains__(self, key: str) -> bool:
        return key in self._cells or _KEY_OF_COLUMN.get(key) in self._cells

    @property
    def keys(self) -> list[str]:
        return list(self._cells)

    @cached_property
    def files(self) -> Column:
        return self._per_block(lambda block: block.file, np.int64)

    @cached_property
    def lines(self) -> Column:
        return self._per_block(lambda block: block.lines, np.int64)

    @cached_property
    def kinds(self) -> Column:
        return self._per_block(lambda block: block.kind, object)

    @cached_property
    def is_epoch(self) -> Column:
        return self._per_block(lambda block: block.kind.endswith("_epoch"), bool)

    def has(self, key: str) -> Column:
        """The rows that have this key, with any value."""
        column = np.zeros(len(self), bool)
        for rows, _ in self._cells.get(key, ()):
            column[rows] = True
        return column

    def record_at(self, row: int) -> RecordDict:
        block = self._blocks[self._block_numbers[row]]
        at = int(block.order.searchsorted(self.order[row]))
        return {
            key: cell_values(slice_cells(cells, slice(at, at + 1)))[0] for key, cells in block.columns.items()
        }

    def nans(self, key: str) -> Column:
        """The rows in which the key was NaN or infinite: by `nonfinite` in our logs, by null in others."""
        column = np.zeros(len(self), bool)
        for rows, cells in self._cells.get(key, ()):
            if (nulls := null_rows(cells)) is not None:
                column[rows] = nulls
        return (column & ~self._is_meters_record) | (
            self.nonfinite[key] > 0 if key in self.nonfinite else False
        )

    @property
    def with_nulls(self) -> list[str]:
        return [key for key, parts in self._cells.items() if any(null_rows(x) is not None for _, x in parts)]

    @cached_property
    def _is_meters_record(self) -> Column:
        return self.has("_v")

    @cached_property
    def _block_numbers(self) -> Column:
        numbers = count()
        return self._per_block(lambda block: next(numbers), np.int64)

    def _per_block(self, value: Callable[[Block], Any], dtype: Any) -> Column:
        column = np.empty(len(self), dtype)
        for block, rows in zip(self._blocks, self._rows, strict=True):
            column[rows] = value(block)
        return column

    def numbers(self, name: str) -> Floats:
        """Any column as floats, `eta` in seconds. NaN is a row without a number."""
        if key := _KEY_OF_COLUMN.get(name):
            numbers: Floats = self._parse_string_key(key)[COLUMNS_OF[key].index(name)]
            return numbers
        return self._stored_numbers(name)

    def _stored_numbers(self, key: str) -> Floats:
        """Those under this very key, though a column of that name may be derived, as `max_epoch` is."""
        return self._filled(key, np.full(len(self), np.nan), (int, float, bool))

    def objects(self, key: str) -> Column:
        column = np.full(len(self), None, object)
        for rows, cells in self._cells.get(key, ()):
            values = cell_values(cells)
            column[rows] = np.fromiter(values, object, len(values))
        return column

    @cached_property
    def nonfinite(self) -> dict[str, Column]:
        """For each key that a record's `nonfinite` names, the count in each row."""
        counts: dict[str, Column] = {}
        for rows, cells in self._cells.get("nonfinite", ()):
            if type(cells) is tuple and any(cells):
                rows = range(len(self))[rows] if isinstance(rows, slice) else rows
                for row, cell in zip(rows, cells, strict=True):
                    for key, number in cell.items() if isinstance(cell, dict) else ():
                        # Only keys that the log has, so that KEY_LIMIT bounds these too.
                        if key in self._store.keys and type(number) is int and 0 <= number < 2**48:
                            if key not in counts:
                                counts[key] = np.zeros(len(self), np.int64)
                            counts[key][row] = number
        return counts

    def columns(self) -> Iterator[tuple[str, Column]]:
        """The columns that come from the records' keys."""
        for key in self._cells:
            if key in COLUMNS_OF:
                for name in COLUMNS_OF[key]:
                    yield name, _typed(name, self.numbers(name))
            elif key == "nonfinite" and self._types(key) == {dict}:
                counts, absent = self.nonfinite, ~self.has(key)
                yield key, np.ma.array(sum(counts.values(), np.zeros(len(self), np.int64)), mask=absent)
                for each, column in counts.items():
                    yield self._unused_name(f"nonfinite/{each}"), np.ma.array(column, mask=absent)
            elif key not in _LEFT_OUT and not (key == "best_by" and self._types(key) == {str}):
                name = self._unused_name(key) if key in TABLE_COLUMNS else key
                yield name, self._column(key, name)

    def _unused_name(self, name: str) -> str:
        while name in self._cells:
            name += "_"
        return name

    def _types(self, key: str) -> set[type]:
        types: set[type] = set()
        for _, cells in self._cells[key]:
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
        """Copy the key's values of the accepted types into `column`, and count the rest in `unread`."""
        unread, blank = 0, column[0] if len(column) else 0
        for rows, cells in self._cells.get(key, ()):
            if isinstance(cells, PackedStrings) or is_formatted(cells):
                unread += cells.size  # type: ignore[union-attr]
            elif isinstance(cells, np.ndarray):
                column[rows] = cells
            else:
                column[rows] = [value if type(value) in accepted else blank for value in cells]
                unread += sum(value is not None and type(value) not in accepted for value in cells)
        self.unread[key] = unread
        return column

    def _parse_string_key(self, key: str) -> Floats:
        if key not in self._parsed:
            parsed = np.full((len(COLUMNS_OF[key]), len(self)), np.nan)
            is_given = self.has(key)
            for rows, cells in self._cells.get(key, ()):
                if isinstance(cells, np.ndarray) and cells.dtype.names:
                    for column, field in zip(parsed, cells.dtype.names, strict=False):
                        column[rows] = cells[field]
                    continue
                if isinstance(cells, PackedStrings):
                    strings = cells.strings()
                else:  # Other values become "", which parses as NaN.
                    strings = [value if isinstance(value, str) else "" for value in cell_values(cells)]
                    is_given[rows] = [value is not None for value in cell_values(cells)]
                parsed[:, rows] = read_all(key, strings).T
            self._parsed[key] = parsed
            self.unread[key] = int(np.count_nonzero(np.isnan(parsed[0]) & is_given))
        return self._parsed[key]


def _as_slice(rows: NDArray[Any]) -> Any:
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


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

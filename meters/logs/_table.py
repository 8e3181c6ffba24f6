"""The store's records as typed columns, in NumPy alone."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meters.logs._store import Block, Cells, Coded, Store, listed
from meters.schemas._base import TABLE_COLUMNS
from meters.schemas._fields import read_eta_seconds, read_progress, read_ram, read_size

Floats = NDArray[np.float64]
# Floats hold NaN, times NaT and objects None where a row has no value. Integers and booleans are masked.
Column = NDArray[Any]

# Keys that are written as strings: the columns that each becomes, and how it is read.
_SPELLED: dict[str, tuple[tuple[str, ...], Callable[[object], Any]]] = {
    "epoch": (("epoch", "max_epoch"), read_progress),
    "iter": (("iter", "epoch_iters"), read_progress),
    "cur_epoch": (("cur_epoch",), lambda text: read_progress(text).current),
    "eta": (("eta",), read_eta_seconds),
    "gpu_mem": (("gpu_mem",), read_size),
    "gpu_reserved": (("gpu_reserved",), read_size),
    "RAM": (("ram_used", "ram_total"), read_ram),
}
_KEY_OF_COLUMN = {name: key for key, (names, _) in _SPELLED.items() for name in names}
_INTEGERS = {"epoch", "max_epoch", "iter", "epoch_iters", "cur_epoch", "step"}
_NUMBERS = {"step", "timestamp"}
_LEFT_OUT = {"_type", "_v", "_env"}


class Table:
    """The rows of some record types, in the order of the files."""

    def __init__(self, store: Store, kinds: Sequence[str], file: int | None = None) -> None:
        self._store = store
        self.blocks = blocks = [block for block in store.of(kinds) if file in (None, block.file)]
        order = np.concatenate([block.order for block in blocks] or [np.zeros(0, np.int64)])
        self.order = np.sort(order, kind="stable")
        self._rows = [_as_slice(self.order.searchsorted(block.order)) for block in blocks]
        self._cells: dict[str, list[tuple[Any, Cells]]] = {}
        for block, rows in zip(blocks, self._rows, strict=True):
            for key, cells in block.columns.items():
                self._cells.setdefault(key, []).append((rows, cells))
        self._spelled: dict[str, Floats] = {}
        self.unread: dict[str, int] = {}  # For each key, how many values didn't fit its column.

    def __len__(self) -> int:
        return len(self.order)

    def __contains__(self, key: str) -> bool:
        return key in self._cells or _KEY_OF_COLUMN.get(key) in self._cells

    @property
    def keys(self) -> list[str]:
        return list(self._cells)

    def per_block(self, value: Callable[[Block], Any], dtype: Any) -> Column:
        column = np.empty(len(self), dtype)
        for block, rows in zip(self.blocks, self._rows, strict=True):
            column[rows] = value(block)
        return column

    @cached_property
    def files(self) -> Column:
        return self.per_block(lambda block: block.file, np.int64)

    def numbers(self, name: str) -> Floats:
        """Any column as floats, `eta` in seconds. NaN is a row without a number."""
        if key := _KEY_OF_COLUMN.get(name):
            numbers: Floats = self._read_spelled(key)[_SPELLED[key][0].index(name)]
            return numbers
        return self._filled(name, np.full(len(self), np.nan), (int, float, bool))

    def objects(self, key: str) -> Column:
        column, words = np.full(len(self), None, object), list(self._store.words.get(key, ()))
        for rows, cells in self._cells.get(key, ()):
            values = listed(cells, words)
            column[rows] = np.fromiter(values, object, len(values))
        return column

    def nonfinite(self) -> dict[str, Column]:
        """For each key that a record's `nonfinite` names, the count in each row."""
        counts: dict[str, Column] = {}
        for rows, cells in self._cells.get("nonfinite", ()):
            if type(cells) is tuple and any(cells):
                rows = range(len(self))[rows] if isinstance(rows, slice) else rows
                for row, cell in zip(rows, cells, strict=True):
                    for key, count in cell.items() if isinstance(cell, dict) else ():
                        # Only the log's own keys, which are limited in number.
                        if key in self._store.words and type(count) is int and 0 <= count < 2**48:
                            if key not in counts:
                                counts[key] = np.zeros(len(self), np.int64)
                            counts[key][row] = count
        return counts

    def columns(self) -> Iterator[tuple[str, Column]]:
        """The columns that come from the records' keys."""
        for key in self._cells:
            if key in _SPELLED:
                for name in _SPELLED[key][0]:
                    yield name, _typed(name, self.numbers(name))
            elif key == "nonfinite" and self._types(key) == {dict}:
                counts, absent = self.nonfinite(), np.ones(len(self), bool)
                for rows, _ in self._cells[key]:
                    absent[rows] = False
                yield key, np.ma.array(sum(counts.values(), np.zeros(len(self), np.int64)), mask=absent)
                for each, column in counts.items():
                    yield self._free(f"nonfinite/{each}"), np.ma.array(column, mask=absent)
            elif key not in _LEFT_OUT and not (key == "best_by" and self._types(key) == {str}):
                yield self._free(key) if key in TABLE_COLUMNS else key, self._column(key)

    def _free(self, name: str) -> str:
        while name in self._cells:
            name += "_"
        return name

    def _types(self, key: str) -> set[type]:
        types: set[type] = set()
        for _, cells in self._cells[key]:
            if isinstance(cells, np.ndarray):
                types.add(float if cells.dtype.kind == "f" else int)
            else:
                types |= {str} if isinstance(cells, Coded) else set(map(type, cells))
        return types - {type(None)}

    def _column(self, key: str) -> Column:
        types = self._types(key)
        if types and not types & {int, float} and key not in _NUMBERS:
            return _masked(self.numbers(key), bool) if types == {bool} else self.objects(key)
        numbers = self.numbers(key)
        if types == {int} and key != "timestamp" and not (np.abs(numbers) >= 2**63).any():
            # Filled again, since a float can't hold every large integer.
            return np.ma.array(
                self._filled(key, np.zeros(len(self), np.int64), (int,)), mask=np.isnan(numbers)
            )
        return _typed(key, numbers)

    def _filled(self, key: str, column: Column, accepted: tuple[type, ...]) -> Column:
        unread, blank = 0, column[0] if len(column) else 0
        for rows, cells in self._cells.get(key, ()):
            if isinstance(cells, np.ndarray):
                column[rows] = cells
            elif isinstance(cells, Coded):
                unread += len(cells.codes)
            else:
                column[rows] = [value if type(value) in accepted else blank for value in cells]
                unread += sum(value is not None and type(value) not in accepted for value in cells)
        self.unread[key] = unread
        return column

    def _read_spelled(self, key: str) -> Floats:
        if key not in self._spelled:
            names, read = _SPELLED[key]
            words, codes = dict(self._store.words.get(key, {})), np.full(len(self), -1)
            for rows, cells in self._cells.get(key, ()):
                if isinstance(cells, Coded):
                    codes[rows] = cells.codes
                else:  # Anything but a string stands as "", which no reader takes.
                    texts = (v if v is None or isinstance(v, str) else "" for v in listed(cells, ()))
                    codes[rows] = [
                        -1 if text is None else words.setdefault(text, len(words)) for text in texts
                    ]
            used = np.zeros(len(words) + 1, bool)
            used[codes] = True
            blank = (None,) * len(names) if len(names) > 1 else None
            parsed = [
                _tried(read, word, blank) if use else blank for word, use in zip(words, used, strict=False)
            ]
            self._spelled[key] = np.array([*parsed, blank], np.float64).reshape(-1, len(names)).T[:, codes]
            self.unread[key] = int(np.count_nonzero(np.isnan(self._spelled[key][0]) & (codes >= 0)))
        return self._spelled[key]


def _tried(read: Callable[[object], Any], word: str, blank: Any) -> Any:
    try:
        return read(word)
    except ValueError:
        return blank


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

"""A page of stored records, as the batch that the health rules read."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meters._health.batch import Floats, Indices, KeyFilter, Mask
from meters._health.finding import LARGEST, Position, whole_number
from meters.logs._table.pages import BlockGroup, Layout
from meters.logs._table.store import null_rows
from meters.logs._table.table import fill, parsed_columns
from meters.schemas._base import RecordDict

_MANY_KEYS = 1000  # As in a val record with scores for each class.


class WantedKeys:
    """Applies key filters. The verdicts on a very wide record's keys are kept, since its like will follow."""

    def __init__(self) -> None:
        self._known: dict[KeyFilter, tuple[set[str], set[str]]] = {}  # The keys seen, and those wanted.

    def among(self, keys: Collection[str], wanted: KeyFilter) -> list[str]:
        if len(keys) < _MANY_KEYS:
            return list(filter(wanted, keys))
        seen, chosen = self._known.setdefault(wanted, (set(), set()))
        new = [key for key in keys if key not in seen]
        seen.update(new)
        chosen.update(filter(wanted, new))
        return [key for key in keys if key in chosen]


class PageBatch:
    """`offset` is the number of records before its store's first."""

    def __init__(self, groups: list[BlockGroup], wanted_keys: WantedKeys, offset: int = 0) -> None:
        self._layout, self._wanted_keys = Layout.of(groups), wanted_keys
        self._groups = list(zip(groups, self._layout.rows, strict=True))
        self.index = self._layout.order + offset
        self.types = {group.kind for group in groups}
        self._size = len(self.index)
        self._numbers: dict[str, Floats] = {}
        self._masks: dict[tuple[str, ...], Mask] = {}
        self._keys: dict[tuple[int, KeyFilter], list[str]] = {}

    def of_type(self, *types: str) -> Mask:
        if types not in self._masks:
            self._masks[types] = self._of_groups([group.kind in types for group, _ in self._groups])
        return self._masks[types]

    def keys_where(self, wanted: KeyFilter, *types: str) -> list[str]:
        groups = (number for number, (group, _) in enumerate(self._groups) if group.kind in types)
        return list(dict.fromkeys(key for number in groups for key in self._keys_of(number, wanted)))

    def by_keys(self, number: Callable[[Collection[str]], float], *types: str) -> Floats:
        return self._of_groups(
            [float(number(each.keys)) if each.kind in types else np.nan for each, _ in self._groups]
        )

    def has(self, key: str) -> Mask:
        return self._of_groups([key in group.keys for group, _ in self._groups])

    def is_null(self, key: str) -> Mask:
        column = np.zeros(self._size, bool)
        for rows, cells in self._layout.parts(key):
            if (nulls := null_rows(cells)) is not None:
                column[rows] = nulls
        return column

    def numbers(self, key: str) -> Floats:
        if key in ("epoch", "iter"):
            current: Floats = (self._epochs if key == "epoch" else self._iters)[0]
            return current
        if key not in self._numbers:
            column = self._missing
            if self._layout.having(key):
                fill(column := column.copy(), self._layout.parts(key), (int, float))
                column[abs(column) >= LARGEST] = np.nan
            self._numbers[key] = column
        return self._numbers[key]

    def nonfinite(self) -> tuple[Indices, list[Any]]:
        return self._nonfinite

    def position(self, row: int) -> Position:
        step, epoch, max_epoch, iteration, epoch_iters, done = self._positions[:, row].tolist()
        return Position(
            whole_number(step),
            int(epoch) if epoch == epoch else None,
            int(iteration) if iteration == iteration else None,
            int(max_epoch) if max_epoch == max_epoch else None,
            int(epoch_iters) if epoch_iters == epoch_iters else None,
            done if done == done else None,
        )

    def record(self, row: int, wanted: KeyFilter) -> RecordDict:
        number, index = self._group_numbers.item(row), self._indices_in_groups.item(row)
        group = self._groups[number][0]
        record = group.record(index, self._keys_of(number, wanted))
        if (counts := record.get("nonfinite")) and type(counts) is dict:
            record |= group.record(index, (key for key in counts if key in group.keys))
        return record

    def _keys_of(self, number: int, wanted: KeyFilter) -> list[str]:
        if (keys := self._keys.get((number, wanted))) is None:
            keys = self._keys[number, wanted] = self._wanted_keys.among(self._groups[number][0].keys, wanted)
        return keys

    def _of_groups(self, values: list[Any]) -> NDArray[Any]:
        """A column from a value for each group."""
        return np.array(values).take(self._group_numbers)

    @cached_property
    def _group_numbers(self) -> Indices:
        return self._layout.group_numbers()

    @cached_property
    def _indices_in_groups(self) -> Indices:
        indices = np.empty(self._size, np.intp)
        for group, rows in self._groups:
            indices[rows] = np.arange(len(group.order))
        return indices

    @cached_property
    def _missing(self) -> Floats:
        return np.full(self._size, np.nan)

    @cached_property
    def _epochs(self) -> Floats:
        return parsed_columns(self._layout, "epoch")

    @cached_property
    def _iters(self) -> Floats:
        return parsed_columns(self._layout, "iter")

    @cached_property
    def _positions(self) -> Floats:
        return np.array([self.numbers("step"), *self._epochs, *self._iters, self.numbers("epochs_done")])

    @cached_property
    def _nonfinite(self) -> tuple[Indices, list[Any]]:
        found = sorted(self._layout.nonempty("nonfinite"), key=lambda each: each[0])
        return np.array([row for row, _ in found], np.intp), [cell for _, cell in found]

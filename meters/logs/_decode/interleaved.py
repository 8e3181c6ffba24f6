"""Work that spans a file's batches: reading them in the file's order, and merging or joining their rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from meters.logs._decode.batch import Batch, side_by_side, typed_column
from meters.logs._decode.dtypes import Array, python_values


class Interleaved:
    """The rows of several batches, in the file's order. Rows at one place keep the batches' order."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._batches = batches
        self._ends = list(accumulate(map(len, batches)))
        orders = [batch.order for batch in batches]
        self._sorter = np.concatenate(orders).argsort(kind="stable") if len(batches) > 1 else None

    def __len__(self) -> int:
        return self._ends[-1] if self._ends else 0

    def column(self, of: Callable[[Batch], Any]) -> Array:
        """`of` gives a batch's values, or one for all of its rows."""
        return self.gather(map(of, self._batches))

    def counts(self, key: str) -> Array:
        return self.column(lambda batch: batch.counts(key))

    def gather(self, values: Iterable[Any]) -> Array:
        parts = [np.broadcast_to(x, len(batch)) for batch, x in zip(self._batches, values, strict=True)]
        if self._sorter is None:
            return parts[0] if parts else np.zeros(0, bool)
        column: Array = np.concatenate(parts)[self._sorter]
        return column

    def scatter(self, column: Array) -> Iterator[tuple[Batch, Array]]:
        """Each batch, with its part of a column that is in the file's order."""
        if self._sorter is not None:
            column, in_order = np.empty_like(column), column
            column[self._sorter] = in_order
        for batch, end in zip(self._batches, self._ends, strict=True):
            yield batch, column[end - len(batch) : end]


def latest(values: Array, where: Array, initial: float = np.nan) -> Array:
    """For each row, the value of the last row up to it that the mask selects."""
    filled: Array = np.append(initial, values[where])[np.cumsum(where)]
    return filled


class BatchQueue:
    """Collects a file's batches, chunk by chunk, and merges those that have the same keys."""

    def __init__(self) -> None:
        self._shapes: dict[Hashable, list[Batch]] = {}

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def add(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._shapes.setdefault((batch.tagged, batch.alone, *batch), []).append(batch)

    def take_all(self) -> list[Batch]:
        shapes, self._shapes = self._shapes, {}
        return [_merged(shapes.pop(shape)) for shape in list(shapes)]


def _merged(batches: list[Batch]) -> Batch:
    """Empties the list. Each column's pieces are freed as it is made, so no file is in memory twice."""
    if len(batches) == 1:
        return batches[0]
    sources, tagged, alone, keys = batches[0].sources, batches[0].tagged, batches[0].alone, list(batches[0])
    pieces = list(zip(*((each.order, each.lines, *each.columns.values()) for each in batches), strict=True))
    batches.clear()
    columns = [_concatenate(pieces.pop()) for _ in range(len(pieces))][::-1]
    return Batch(columns[0], columns[1], dict(zip(keys, columns[2:], strict=True)), sources, tagged, alone)


def _concatenate(pieces: Sequence[Array]) -> Array:
    if len({piece.dtype for piece in pieces}) == 1:
        return np.concatenate(pieces)
    return typed_column([value for piece in pieces for value in python_values(piece)])


def join_rows(batches: Sequence[Batch], position: Sequence[str], others: Sequence[str] = ()) -> list[Batch]:
    """Join consecutive rows that agree on the `position` keys that both have, until a key would repeat.

    The `others`, such as a time, may repeat too. Of those, the last stands.
    """
    rows = Interleaved(batches)
    shapes = rows.gather(range(len(batches)))
    own_keys = [batch.columns.keys() - {*position, *others} for batch in batches]
    continues, stretch = np.ones(len(rows), bool), np.zeros(len(rows), int)
    for key in position:
        # A stretch is consecutive rows that agree on the keys so far.
        values = rows.counts(key)
        is_known = ~np.isnan(values)
        is_near = latest(stretch, is_known)[:-1] == stretch[1:]
        continues[1:] &= ~(is_near & is_known[1:] & (values[1:] != latest(values, is_known)[:-1]))
        stretch = np.cumsum(~continues)
    starts: dict[tuple[int, ...], list[int]] = {}  # Of the joined rows, by the batches that they are made of.
    members: list[int] = []
    seen: set[str] = set()
    for row, (shape, may_join) in enumerate(zip(shapes.tolist(), continues.tolist(), strict=True)):
        if members and not (may_join and seen.isdisjoint(own_keys[shape])):
            starts.setdefault(tuple(members), []).append(row - len(members))
            members, seen = [], set()
        members.append(shape)
        seen |= own_keys[shape]
    if members:
        starts.setdefault(tuple(members), []).append(len(rows) - len(members))
    in_batch = rows.column(lambda batch: np.arange(len(batch)))
    return [
        side_by_side([batches[shape].take(in_batch[np.add(first, at)]) for at, shape in enumerate(made_of)])
        for made_of, first in starts.items()
    ]

"""Stores records by column, in a fraction of the memory of dicts. Every value stays as it was written."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import countOf, itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meters.logs._decode.dtypes import python_values
from meters.logs._decode.item import OnProblem
from meters.schemas._base import RecordDict

# A table has a cell for each row and key, so a new key in every row would take quadratic memory.
KEY_LIMIT = 10_000
_KEYS_OF_ONE_RECORD = 100  # No more of them count, since a record may have keys for each of many classes.
_MIN_ARRAY_SIZE = 8  # Fewer values than this take less room as a tuple than as an array.


@dataclass(frozen=True, slots=True)
class PackedStrings:
    """A column of strings joined by newlines: one line for each row, or one line that all rows share."""

    lines: str
    size: int

    def strings(self) -> list[str]:
        return self.lines.split("\n")


Cells = NDArray[Any] | PackedStrings | Sequence[Any]


class Block(NamedTuple):
    """Records of one chunk of a file that have the same type and the same keys."""

    kind: str
    file: int
    chunk: int
    order: NDArray[np.int64]  # Each record's index among all records of the store.
    lines: NDArray[np.int64]
    columns: dict[str, Cells]


class Chunk(NamedTuple):
    """Consecutive records of a file, before they are stored. Their `order` counts from 0."""

    size: int
    blocks: list[Block]


class RecordStore:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.keys: set[str] = set()
        self.counts: dict[str, int] = {}
        self.size = 0  # One more than the highest `order` given out.
        self._keys_counted = 0  # Towards KEY_LIMIT.

    def add(self, file: int, chunk: Chunk, on_problem: OnProblem) -> None:
        """Records that exceed the limit on keys are left out, and passed to `on_problem`."""
        for block in chunk.blocks:
            new_keys = min(len(block.columns.keys() - self.keys), _KEYS_OF_ONE_RECORD)
            if self._keys_counted + new_keys > KEY_LIMIT:
                for line in block.lines.tolist():
                    on_problem(line, f"would take the log past the limit of {KEY_LIMIT:,} distinct keys")
                continue
            self._keys_counted += new_keys
            self.keys.update(block.columns)
            self._append(block._replace(file=file, chunk=self.size, order=block.order + self.size))
        self.size += chunk.size

    def split(self, starts: Sequence[int]) -> list["RecordStore"]:
        """A store for each range from one start to the next. No range may span two files."""
        parts, ends = [RecordStore() for _ in starts], [*starts[1:], self.size]
        for part, start, end in zip(parts, starts, ends, strict=True):
            part.keys, part.size = self.keys, end - start
        for block in self.blocks:
            for index in range(
                bisect_right(starts, block.order[0]) - 1, bisect_right(starts, block.order[-1])
            ):
                rows = slice(*block.order.searchsorted([starts[index], ends[index]]))
                if rows.start < rows.stop:
                    order, lines = block.order[rows] - starts[index], block.lines[rows]
                    columns = {key: slice_cells(cells, rows) for key, cells in block.columns.items()}
                    parts[index]._append(block._replace(file=0, order=order, lines=lines, columns=columns))
        return parts

    def blocks_of(self, kinds: Sequence[str]) -> list[Block]:
        return [block for block in self.blocks if block.kind in kinds]

    def records(
        self, kinds: Sequence[str], wanted: Callable[[str], bool] | None = None
    ) -> Iterator[RecordDict]:
        """The records, in the order of the files; with `wanted`, only some of their keys."""
        for _, blocks in groupby(self.blocks_of(kinds), lambda block: block.chunk):
            rows = [row for block in blocks for row in self._rows(block, wanted)]
            rows.sort(key=itemgetter(0))
            yield from map(itemgetter(1), rows)

    def _rows(self, block: Block, wanted: Callable[[str], bool] | None) -> Iterator[tuple[int, RecordDict]]:
        keys = list(block.columns if wanted is None else filter(wanted, block.columns))
        columns = [cell_values(block.columns[key]) for key in keys]
        records = (dict(zip(keys, values)) for values in zip(*columns, strict=True))  # noqa: B905
        return zip(block.order.tolist(), records, strict=True)

    def _append(self, block: Block) -> None:
        self.blocks.append(block)
        self.counts[block.kind] = self.counts.get(block.kind, 0) + len(block.order)


def pack(values: Sequence[Any]) -> Cells:
    first, size = values[0], len(values)
    if size < _MIN_ARRAY_SIZE:
        return values
    kind = type(first)
    if (kind is str or first == {}) and values[-1] == first and values.count(first) == size:
        # A constant column. The usual empty dict is our `nonfinite`.
        return PackedStrings(first, size) if kind is str and "\n" not in first else (first,) * size
    if countOf(map(type, values), kind) < size:
        return values
    if kind is str and (lines := "\n".join(values)).count("\n") == size - 1:
        return PackedStrings(lines, size)
    if kind is float:
        return np.frombuffer(struct.pack(f"{size}d", *values))  # Several times faster than NumPy.
    if kind is int:
        with suppress(struct.error):
            return np.frombuffer(struct.pack(f"{size}q", *values), np.int64)
    return values


def slice_cells(cells: Cells, rows: slice) -> Cells:
    return pack(tuple(cell_values(cells)[rows])) if isinstance(cells, PackedStrings) else cells[rows]


def cell_values(cells: Cells) -> Sequence[Any]:
    if isinstance(cells, PackedStrings):
        strings = cells.strings()
        return strings * (cells.size // len(strings))
    if not isinstance(cells, np.ndarray):
        return cells
    return python_values(
        np.where(nulls, np.array(None), cells) if (nulls := null_rows(cells)) is not None else cells
    )


def null_rows(cells: Cells) -> NDArray[np.bool_] | None:
    """A mask of the cells that are null, if any is. An array of floats holds a null as NaN."""
    if isinstance(cells, np.ndarray):
        return nulls if cells.dtype.kind == "f" and (nulls := np.isnan(cells)).any() else None
    return np.array([cell is None for cell in cells]) if type(cells) is tuple and None in cells else None

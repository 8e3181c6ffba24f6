"""Records in columns: a fraction of the memory of dicts, and every value still as it was written."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meters.schemas._base import Wire

_FEW = 8  # Fewer values than this take less room as a tuple than as an array.


class Words(dict[str, int]):
    """Numbers each distinct string of a key, so that it is kept, and later parsed, only once."""

    def __missing__(self, word: str) -> int:
        self[word] = code = len(self)
        return code


class Coded(NamedTuple):
    codes: NDArray[np.int32]


Cells = NDArray[Any] | Coded | Sequence[Any]


class Block(NamedTuple):
    """Records of one chunk of a file that have the same type and the same keys."""

    kind: str
    file: int
    chunk: int
    order: NDArray[np.int64]  # Each record's place among all records.
    lines: NDArray[np.int64]
    columns: dict[str, Cells]


class Store:
    def __init__(self) -> None:
        self.files: list[str] = []
        self.blocks: list[Block] = []
        self.words: dict[str, Words] = {}  # Has every key of the log.
        self.counts: dict[str, int] = {}
        self.size = 0  # Above every record's `order`.

    def add(self, kind: str, columns: dict[str, Cells], order: NDArray[Any], lines: NDArray[Any]) -> None:
        """Add records to the last file. `order` counts within the chunk, which `end_chunk` ends."""
        self.blocks.append(Block(kind, len(self.files) - 1, self.size, order + self.size, lines, columns))
        self.counts[kind] = self.counts.get(kind, 0) + len(order)

    def end_chunk(self, records: int) -> None:
        self.size += records

    def of(self, kinds: Sequence[str]) -> list[Block]:
        return [block for block in self.blocks if block.kind in kinds]

    def wires(self, kinds: Sequence[str]) -> Iterator[Wire]:
        """The records, in the order of the files."""
        words = {key: list(each) for key, each in self.words.items()}
        for _, blocks in groupby(self.of(kinds), lambda block: block.chunk):
            for _, wire in heapq.merge(*(_rows(block, words) for block in blocks), key=itemgetter(0)):
                yield wire

    def pack(self, key: str, values: Sequence[Any]) -> Cells:
        words, first, size = self.words.setdefault(key, Words()), values[0], len(values)
        if size < _FEW:
            return values
        if type(first) is str and values[-1] == first and values.count(first) == size:
            return Coded(np.full(size, words[first], np.int32))
        if first == {} and values.count(first) == size:
            return (first,) * size  # Our `nonfinite`, as a rule.
        types = set(map(type, values))
        if types == {float}:
            return np.fromiter(values, np.float64, size)
        if types == {str}:
            return Coded(np.fromiter(map(words.__getitem__, values), np.int32, size))
        if types == {int}:
            try:
                return np.fromiter(values, np.int64, size)
            except OverflowError:
                return values
        return values


def listed(cells: Cells, words: Sequence[str]) -> Sequence[Any]:
    if isinstance(cells, Coded):
        return [words[code] for code in cells.codes.tolist()]
    values: Sequence[Any] = cells.tolist() if isinstance(cells, np.ndarray) else cells
    return values


def _rows(block: Block, words: dict[str, list[str]]) -> Iterator[tuple[int, Wire]]:
    columns = [listed(cells, words[key]) for key, cells in block.columns.items()]
    for order, *values in zip(block.order.tolist(), *columns, strict=True):
        yield order, dict(zip(block.columns, values, strict=True))

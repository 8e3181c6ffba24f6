"""Groups a store's blocks, so that a column is read in a few large pieces and its strings are parsed once."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meters.logs._decode.dtypes import python_values
from meters.logs._table.store import Block, Cells, PackedStrings, RecordStore
from meters.logs._table.string_keys import parse_cells
from meters.schemas._base import RecordDict

PAGE_SIZE = 2**14  # Records. Work that goes page by page needs no more memory for a longer log.

Rows = slice | NDArray[np.int64]  # Where a group's records are in a table.


class BlockGroup:
    """A page's blocks of one type and the same keys."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks, self.kind, self.file, self.keys = (
            blocks,
            blocks[0].kind,
            blocks[0].file,
            blocks[0].columns.keys(),
        )
        self._starts = [0, *accumulate(len(block.order) for block in blocks)]
        self.order = _joined([block.order for block in blocks])
        self._parsed: dict[str, NDArray[Any]] = {}

    @property
    def lines(self) -> NDArray[np.int64]:
        return _joined([block.lines for block in self._blocks])

    def parts(self, key: str, rows: Rows) -> list[tuple[Rows, Cells]]:
        """The key's cells, with their share of `rows`: in one piece, where the blocks store them alike."""
        parts: list[Any] = [block.columns[key] for block in self._blocks]
        if len(parts) == 1:
            return [(rows, parts[0])]
        stored_as = {each.dtype if type(each) is np.ndarray else type(each) for each in parts}
        if len(stored_as) == 1 and type(parts[0]) is np.ndarray:
            return [(rows, np.concatenate(parts))]
        if len(stored_as) == 1 and type(parts[0]) is tuple:
            return [(rows, tuple(chain.from_iterable(parts)))]
        every = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return [
            (every[a:b], cells) for a, b, cells in zip(self._starts, self._starts[1:], parts, strict=False)
        ]

    def parsed(self, key: str) -> NDArray[Any]:
        """A row for each column that a string key becomes. It has one number if all records share it."""
        if key in self._parsed:
            return self._parsed[key]
        parts = [block.columns[key] for block in self._blocks]
        parsed = parse_cells(key, parts)
        if not all(isinstance(each, np.ndarray) for each in parts):  # Those are numbers already.
            with np.errstate(over="ignore"):
                narrow = parsed.astype(np.float32)
            self._parsed[key] = narrow if ((narrow == parsed) | (parsed != parsed)).all() else parsed
        return parsed

    def record(self, index: int, keys: Iterable[str]) -> RecordDict:
        number = bisect_right(self._starts, index) - 1
        columns, index = self._blocks[number].columns, index - self._starts[number]
        return {key: _cell(columns[key], index) for key in keys}


class Layout(NamedTuple):
    """Some groups as the rows of one table."""

    groups: list[BlockGroup]
    rows: list[Rows]
    order: NDArray[np.int64]

    @classmethod
    def of(cls, groups: list[BlockGroup]) -> "Layout":
        if len(groups) == 1:
            return cls(groups, [slice(0, len(groups[0].order))], groups[0].order)
        order = np.concatenate([group.order for group in groups] or [np.zeros(0, np.int64)])
        order.sort(kind="stable")
        if len(order) and order[-1] - order[0] == len(order) - 1:
            rows = [group.order - order[0] if order[0] else group.order for group in groups]
        else:
            rows = [order.searchsorted(group.order) for group in groups]
        return cls(groups, list(map(_as_slice, rows)), order)

    def having(self, key: str) -> list[tuple[BlockGroup, Rows]]:
        return [
            (group, rows) for group, rows in zip(self.groups, self.rows, strict=True) if key in group.keys
        ]

    def parts(self, key: str) -> Iterator[tuple[Rows, Cells]]:
        return (part for group, rows in self.having(key) for part in group.parts(key, rows))

    def nonempty(self, key: str) -> Iterator[tuple[int, Any]]:
        """The rows and values of the key's dicts and lists that aren't empty, and maybe of other values."""
        for rows, cells in self.parts(key):
            if not isinstance(cells, np.ndarray | PackedStrings) and any(cells):
                numbers = range(rows.start, rows.stop) if isinstance(rows, slice) else rows.tolist()
                yield from compress(zip(numbers, cells, strict=True), cells)

    def group_numbers(self) -> NDArray[np.intp]:
        numbers = np.empty(len(self.order), np.intp)
        for number, rows in enumerate(self.rows):
            numbers[rows] = number
        return numbers


class Pages:
    """A store's records, in pages of whole chunks of one file. The store must not change any more."""

    def __init__(self, store: RecordStore) -> None:
        self.groups = [_grouped(blocks) for blocks in _paged(store.blocks)]
        self._kinds = frozenset(store.counts)
        self._layouts: dict[frozenset[str], Layout] = {}

    def layout(self, kinds: Iterable[str]) -> Layout:
        present = self._kinds.intersection(kinds)
        if present not in self._layouts:
            groups = [group for page in self.groups for group in page if group.kind in present]
            self._layouts[present] = Layout.of(groups)
        return self._layouts[present]


def _paged(blocks: list[Block]) -> Iterator[list[Block]]:
    page: list[Block] = []
    for block in blocks:
        if page and (block.file != page[0].file or block.chunk >= page[0].chunk + PAGE_SIZE):
            yield page
            page = []
        page.append(block)
    if page:
        yield page


def _grouped(blocks: list[Block]) -> list[BlockGroup]:
    by_shape: dict[tuple[str, ...], list[Block]] = {}
    for block in blocks:
        by_shape.setdefault((block.kind, *block.columns), []).append(block)
    return [group for alike in by_shape.values() for group in map(BlockGroup, _in_order(alike))]


def _in_order(blocks: list[Block]) -> Iterator[list[Block]]:
    """One chunk may have several blocks of a shape, whose records take turns. Those can't be joined."""
    start = 0
    for index in range(1, len(blocks)):
        if blocks[index].chunk == blocks[index - 1].chunk:
            yield blocks[start:index]
            start = index
    yield blocks[start:]


def _joined(arrays: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _as_slice(rows: NDArray[np.int64]) -> Rows:
    first, last = rows.item(0), rows.item(-1)
    return slice(first, last + 1) if last - first == len(rows) - 1 else rows


def _cell(cells: Cells, index: int) -> Any:
    if isinstance(cells, np.ndarray):
        value = cells.item(index)
        if type(value) is tuple:
            return python_values(cells[index : index + 1])[0]
        return value if value == value else None
    if isinstance(cells, PackedStrings):
        return _split(cells.lines)[index] if "\n" in cells.lines else cells.lines
    return cells[index]


@lru_cache(maxsize=8)  # Records are mostly read in order.
def _split(lines: str) -> list[str]:
    return lines.split("\n")

"""Cuts records into the blocks that a store holds."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
import orjson

from meters.logs._decode.batch import Batch
from meters.logs._decode.dtypes import Array
from meters.logs._decode.item import OnProblem
from meters.logs._decode.literals import DEPTH_LIMIT, TooDeep, to_strict_json
from meters.logs._table.store import Block, Cells, Chunk, PackedStrings, pack
from meters.schemas._base import RecordDict

_CHUNK_SIZE = 2**14  # `records()` makes the dicts of one chunk at a time.


def from_batches(batches: Sequence[tuple[str, Batch]]) -> Iterator[Chunk]:
    """Each batch comes with its record type. Together, their `order` counts from 0 with no gap."""
    size = sum(len(batch) for _, batch in batches)
    blocks: dict[int, list[Block]] = defaultdict(list)  # By their chunk's first record.
    for kind, batch in batches:
        starts = np.arange(batch.order[0] // _CHUNK_SIZE, batch.order[-1] // _CHUNK_SIZE + 2) * _CHUNK_SIZE
        bounds = batch.order.searchsorted(starts).tolist()
        for start, first, end in zip(starts.tolist(), bounds, bounds[1:], strict=False):
            if first < end:
                rows = slice(first, end)
                columns = {key: _cells(column[rows]) for key, column in batch.columns.items()}
                columns = {"_type": PackedStrings(kind, end - first), **columns}
                blocks[start].append(Block(kind, 0, 0, batch.order[rows] - start, batch.lines[rows], columns))
    for start in sorted(blocks):
        yield Chunk(
            min(size - start, _CHUNK_SIZE), sorted(blocks.pop(start), key=lambda block: block.order[0])
        )


def _cells(column: Array) -> Cells:
    return pack(tuple(column)) if column.dtype == object else column


def from_records(records: Sequence[RecordDict], first_line: int, on_problem: OnProblem) -> Chunk:
    """Our own records, one on each line. Every value stays as it was written."""
    blocks = []
    for indices, alike in _by_shape(records):
        columns = _to_columns(alike)
        if deep := {row for cells in columns.values() for row in _too_deep(cells)}:
            for row in deep:
                on_problem(first_line + indices[row], str(TooDeep()))
            indices = [index for row, index in enumerate(indices) if row not in deep]
            columns = _to_columns([records[index] for index in indices]) if indices else {}
        if indices:
            order = np.array(indices)
            blocks.append(Block(alike[0]["_type"], 0, 0, order, order + first_line, columns))
    return Chunk(len(records), sorted(blocks, key=lambda block: block.order[0]))


def _to_columns(records: list[RecordDict]) -> dict[str, Cells]:
    values, width = tuple(chain.from_iterable(map(dict.values, records))), len(records[0])
    return {key: pack(values[index::width]) for index, key in enumerate(records[0])}


def _by_shape(records: Sequence[RecordDict]) -> Iterator[tuple[list[int], list[RecordDict]]]:
    """The records of each type and keys, with their indices.

    Those of one type and length nearly always have the same keys, and one comparison shows it for all.
    """
    for indices in _indices_by(zip(map(itemgetter("_type"), records), map(len, records), strict=True)):
        alike = list(map(records.__getitem__, indices))
        if list(chain.from_iterable(alike)) == list(alike[0]) * len(alike):
            yield indices, alike
        else:
            for rows in _indices_by(map(tuple, alike)):
                yield [indices[row] for row in rows], [alike[row] for row in rows]


def _indices_by(labels: Iterable[Hashable]) -> Iterable[list[int]]:
    indices: dict[Hashable, list[int]] = defaultdict(list)
    start = 0
    for label, same in groupby(labels):
        end = start + len(list(same))
        indices[label] += range(start, end)
        start = end
    return indices.values()


def _too_deep(cells: Cells) -> list[int]:
    rows = []
    if type(cells) is tuple and not {dict, list}.isdisjoint(map(type, cells)) and any(cells):
        # Counting the brackets in its JSON is far faster than walking a value, and bounds its depth.
        with suppress(orjson.JSONEncodeError):
            if (
                max(x.count(b"{") + x.count(b"[") for x in map(orjson.dumps, filter(None, cells)))
                < DEPTH_LIMIT
            ):
                return []
        for row, value in enumerate(cells):
            try:
                to_strict_json(value, depth=2)
            except TooDeep:
                rows.append(row)
    return rows

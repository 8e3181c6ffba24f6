"""From a file's lines to the store."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import orjson

from meters.logs._dialects import NotARecord, records_in
from meters.logs._literals import TooDeep, plain
from meters.logs._scan import scan
from meters.logs._source import Problem, Source
from meters.logs._store import Cells, Store
from meters.schemas._base import Wire
from meters.schemas._fields import FORMAT_VERSION
from meters.schemas._records import MODEL_OF_TYPE

KEY_LIMIT = 10_000


def read_into(store: Store, source: Source) -> list[Problem]:
    """Add a file's records to the store, and return its problems."""
    store.files.append(source.name)
    reasons: dict[int, str] = {}
    for chunk in source.chunks():
        if isinstance(chunk, Problem):
            reasons[chunk.line] = chunk.reason
        else:
            _store_chunk(store, *_parse_chunk(*chunk, reasons), reasons)
    return [Problem(line, reason, source.name) for line, reason in sorted(reasons.items())]


def _parse_chunk(first: int, lines: list[bytes], reasons: dict[int, str]) -> tuple[list[Wire], Sequence[int]]:
    """The records, and the line of each."""
    if (ours := _only_our_records(lines)) is not None:
        return ours, range(first, first + len(lines))
    wires, numbers = [], []
    for number, line in enumerate(lines, first):
        found, reason = scan(line)
        for each in found:
            try:
                for wire in records_in(each):
                    wires.append(wire)
                    numbers.append(number)
            except NotARecord as error:
                reason = reason or str(error)
        if reason:
            reasons[number] = reason
    return wires, numbers


def _only_our_records(lines: list[bytes]) -> list[Wire] | None:
    """The fast way, for a chunk of nothing but the lines that meters write. It leaves the depth unchecked."""
    try:
        wires = list(map(orjson.loads, lines))
        heads = {(wire["_type"], wire["_v"], type(wire["_v"])) for wire in wires}
    except (ValueError, TypeError, KeyError):
        return None
    return (
        wires
        if all(kind in MODEL_OF_TYPE and rest == [FORMAT_VERSION, int] for kind, *rest in heads)
        else None
    )


def _store_chunk(store: Store, wires: list[Wire], lines: Sequence[int], reasons: dict[int, str]) -> None:
    shapes = defaultdict(list)
    for index, wire in enumerate(wires):
        shapes[wire["_type"], tuple(wire)].append(index)
    line_numbers = np.array(lines, np.int64)
    for (kind, keys), indices in shapes.items():
        if len(store.words) + sum(key not in store.words for key in keys) > KEY_LIMIT:
            reason = f"would take the log past the limit of {KEY_LIMIT:,} distinct keys"
            reasons.update((lines[index], reason) for index in indices)
            continue
        columns = _packed(store, keys, [wires[index] for index in indices])
        if deep := {row for cells in columns.values() for row in _too_deep(cells)}:
            reasons.update((lines[indices[row]], str(TooDeep())) for row in deep)
            indices = [index for row, index in enumerate(indices) if row not in deep]
            columns = _packed(store, keys, [wires[index] for index in indices])
        if indices:
            order = np.array(indices)
            store.add(kind, columns, order, line_numbers[order])
    store.end_chunk(len(wires))


def _packed(store: Store, keys: tuple[str, ...], wires: list[Wire]) -> dict[str, Cells]:
    columns = zip(*map(dict.values, wires), strict=True)
    return {key: store.pack(key, values) for key, values in zip(keys, columns, strict=False)}


def _too_deep(cells: Cells) -> list[int]:
    rows = []
    if type(cells) is tuple and any(cells):  # Arrays hold only numbers and strings.
        for row, value in enumerate(cells):
            try:
                plain(value, depth=2)
            except TooDeep:
                rows.append(row)
    return rows

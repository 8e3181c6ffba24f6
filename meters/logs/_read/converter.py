"""Chooses a file's format from its first rows, and turns its batches into records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from meters.logs import _formats
from meters.logs._decode.batch import Batch, to_batches
from meters.logs._decode.interleaved import BatchQueue
from meters.logs._decode.item import Item, OnProblem
from meters.logs._decode.literals import to_strict_json
from meters.logs._decode.part import Part
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows
from meters.logs._formats.pyslowfast import MetersRecords, PySlowFast, declared_type, is_meters_record
from meters.logs._formats.rows import RecordBatch, RecordBuilder
from meters.logs._read.lineage import Lineage
from meters.logs._table.chunks import from_batches
from meters.logs._table.store import Chunk

_MIN_SAMPLE, _MAX_SAMPLE = 200, 2000  # The rows from which the format is detected.


class Converter:
    """A file gives it either items or batches. They wait until `chunks` is called.

    With `on_unread`, an item that looks like a record and gives none is reported: none is dropped silently.
    """

    def __init__(self, formats: _formats.Formats, on_unread: OnProblem | None = None) -> None:
        self._formats, self._on_unread = formats, on_unread
        self.format: Format | None = None
        self.has_records = False
        self.needs_reread = False  # Later rows have changed the meaning of records already given out.
        self._builder, self._lineage = RecordBuilder(None), Lineage()
        self._sample: list[Item] = []
        self._is_settled = False
        self._count = 0
        self._items: list[tuple[int, Item]] = []  # With their `order`, until the format is settled.
        self._own: list[tuple[int, Item]] = []  # Our own records, which stay as they were written.
        self._typed, self._rows = BatchQueue(), BatchQueue()

    @property
    def has_typed_records(self) -> bool:
        """Whether the records name their own types. Then none depends on another."""
        return isinstance(self.format, PySlowFast)

    @property
    def is_waiting(self) -> bool:
        return bool(self._items or self._own or self._typed or self._rows)

    @property
    def parts(self) -> list[Part]:
        return self._lineage.parts()

    def note_own_records(self) -> None:
        """Some of our own records have passed by on a faster way."""
        if self.format is None:
            self.format, self._is_settled = MetersRecords(), True
        self.has_records = True

    def add_items(self, items: Iterable[Item]) -> None:
        new = list(enumerate(items, self._count))
        self._count += len(new)
        self._items += new
        self._add_to_sample(item for _, item in new)
        if self._is_settled:
            self._put_in_columns()

    def add_batches(self, batches: Sequence[Batch], keys: Sequence[str] = ()) -> None:
        """`keys` are those of a table, which every row has even where its cell is empty."""
        self._rows.add(batches)
        self._add_to_sample(_first_items(batches, keys))

    def chunks(self) -> Iterator[Chunk]:
        if self.is_waiting and not self._is_settled:
            self._choose_format()
        if self.format is None or not self.is_waiting:
            return
        self._put_in_columns()
        typed, others, own, self._own = self._typed.take_all(), self._rows.take_all(), self._own, []
        self._lineage.add_columns([] if self.has_typed_records else others)
        rows = [*self.format.rows(others), *PySlowFast().rows(typed)]
        self._report_unread([*typed, *others], rows)
        traits, records = self._builder.traits, self._builder.records(rows, _as_written(own))
        self._lineage.add_records(records)
        self.needs_reread |= self.has_records and traits != self._builder.traits
        self.has_records |= bool(records)
        del typed, others, rows  # Columns that were replaced are freed before the rest is stored.
        yield from from_batches(records)

    def _add_to_sample(self, items: Iterable[Item]) -> None:
        if not self._is_settled:
            self._sample += items
            if len(self._sample) >= _MIN_SAMPLE:
                self._choose_format()

    def _choose_format(self) -> None:
        """While a growing file has few rows, the choice may still change."""
        sample = self._sample
        chosen = _formats.detect_format(self._formats, sample[:_MAX_SAMPLE])
        chosen = chosen or _formats.detect_format(self._formats, sample[_MAX_SAMPLE:])
        if chosen is None:
            self._put_in_columns()
            unread = self._rows.take_all()
            self._lineage.add_columns(unread)
            self._report_unread(unread, ())
            self._sample = []
            return
        if type(self.format) is not chosen and not (
            self.has_typed_records and issubclass(chosen, PySlowFast)
        ):
            self.needs_reread = self.has_records
            self.format, self._builder = chosen(), RecordBuilder(chosen.first_epoch)
        if len(sample) >= _MIN_SAMPLE or chosen is MetersRecords:
            self._is_settled, self._sample = True, []

    def _put_in_columns(self) -> None:
        """A record that names its type is read in any file, and its nulls are kept."""
        typed, others = [], []
        for order, item in self._items:
            if is_meters_record(item.data):
                self._own.append((order, item))
            elif self.has_typed_records or declared_type(item.data):
                typed.append((order, item))
            else:
                others.append((order, item))
        self._items = []
        self._typed.add(to_batches(typed, keeps_nulls=True))
        self._rows.add(to_batches(others))

    def _report_unread(self, batches: Sequence[Batch], rows: Sequence[Rows]) -> None:
        if self._on_unread is None or not batches:
            return
        read = np.unique(np.concatenate([np.zeros(0, int), *(each.batch.lines for each in rows)]))
        where = f"this file's format, {self.format.name}" if self.format else "any known format"
        for batch in batches:
            if "_type" not in batch and not (self.format and self.format.ignores(batch)):
                lines = batch.lines[batch.holds("loss", float) | batch.tagged]
                for line in lines[read.searchsorted(lines) == read.searchsorted(lines, "right")].tolist():
                    self._on_unread(line, f"has no _type, and doesn't match {where}")


def _first_items(batches: Sequence[Batch], keys: Sequence[str]) -> Iterator[Item]:
    blank = dict.fromkeys(filter(None, keys))
    rows = [
        (order, Item(line, blank | data))
        for batch in (each.take(slice(_MAX_SAMPLE)) for each in batches)
        for order, line, data in zip(batch.order.tolist(), batch.lines.tolist(), batch.dicts(), strict=False)
    ]
    yield from islice((item for _, item in sorted(rows, key=lambda row: row[0])), _MAX_SAMPLE)


def _as_written(own: Iterable[tuple[int, Item]]) -> list[RecordBatch]:
    alike: dict[tuple[str, ...], list[tuple[int, int, dict[str, object]]]] = {}
    for order, item in own:
        alike.setdefault((item.data["_type"], *item.data), []).append(
            (order, item.line, to_strict_json(item.data))
        )
    batches = []
    for (kind, *keys), rows in alike.items():
        orders, lines, records = zip(*rows, strict=True)
        columns = {key: np.fromiter((each[key] for each in records), object, len(rows)) for key in keys}
        batches.append(RecordBatch(kind, Batch(np.array(orders), np.array(lines), columns)))
    return batches

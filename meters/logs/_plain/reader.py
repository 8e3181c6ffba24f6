"""Reads plain text by the general rule, also from a file that grows."""

import hashlib
from collections.abc import Sequence

import numpy as np

from meters.logs._decode.part import Part
from meters.logs._formats.rows import RecordBatch, RecordBuilder
from meters.logs._plain.guess import Guess, guess
from meters.logs._plain.lines.shapes import Shape, ShapeCollector
from meters.logs._plain.results.explain import ReadLines, explain_known, explain_shapes
from meters.logs._plain.results.records import to_records
from meters.logs._plain.templates.writers import GENERAL


class GuessingReader:
    """What a line means depends on the whole file, so each `update` applies the rule to all its numbers.

    That is done in NumPy, and the text itself is scanned only once.
    """

    def __init__(self) -> None:
        self._collector = ShapeCollector()
        self._shapes: list[Shape] = []
        self._guess = Guess(GENERAL, [], [], {})
        self._guessed_at = (0, False)  # The number of segments, and whether they were all.
        self._has_news = False
        self._given: Sequence[RecordBatch] = ()
        self.needs_reread = False

    @property
    def format(self) -> str | None:
        return self._guess.writer.name if self._guess.tables else None

    @property
    def segments(self) -> int:
        return self._collector.segments

    @property
    def train_rows(self) -> int:
        return sum(len(table) for table in self._guess.tables if table.is_train)

    @property
    def parts(self) -> list[Part]:
        return explain_shapes(self._shapes, self._guess, self._collector.forgotten)

    def parts_as_read(self, known: Sequence[ReadLines]) -> list[Part]:
        """Where a known format, and not the rule, has read the file."""
        return explain_known(list(self._collector.shapes()), known, self._collector.forgotten)

    def lines_read_among(self, lines: Sequence[int]) -> list[int]:
        if not lines:
            return []
        read = np.concatenate([series.lines for series in self._guess.used])
        return [int(line) for line in np.intersect1d(lines, read)]

    def add(self, first: int, lines: list[bytes]) -> None:
        self._collector.add(first, lines)

    def update(self, *, final: bool) -> None:
        if self._guessed_at != (self.segments, final):
            self._guessed_at, self._has_news = (self.segments, final), True
            self._shapes = list(self._collector.shapes())
            self._guess = guess(self._shapes, final=final)

    def new_records(self) -> list[RecordBatch]:
        """Those after the last that was given out. None, if those given out are no longer right."""
        if not self._has_news:
            return []
        self._has_news = False
        records = list(to_records(self._guess.tables, self._shapes))
        if not self._given:
            self._given = records
            return _numbered(records)
        last = max(batch.order[-1] for _, batch in self._given)
        old, new = list[RecordBatch](), list[RecordBatch]()
        for kind, batch in records:
            for is_old, part in batch.split(batch.order <= last):
                (old if is_old else new).append(RecordBatch(kind, part))
        self.needs_reread |= sorted(map(_digest, old)) != sorted(map(_digest, self._given))
        self._given = records
        return [] if self.needs_reread else _numbered(new)


def _numbered(records: Sequence[RecordBatch]) -> list[RecordBatch]:
    return RecordBuilder(None).records((), records) if records else []


def _digest(records: RecordBatch) -> bytes:
    kind, batch = records
    digest = hashlib.sha256(kind.encode() + batch.order.tobytes())
    for key in sorted(batch):
        column = batch[key]
        digest.update(
            key.encode() + (repr(column[0]).encode() if column.dtype == object else column.tobytes())
        )
    return digest.digest()

"""Decides whether a job's output is read as plain text, or by a known format."""

from collections.abc import Iterable, Iterator

from meters.logs._plain.reader import GuessingReader
from meters.logs._read.converter import Converter
from meters.logs._table.chunks import from_batches
from meters.logs._table.store import Chunk

_ENOUGH_ITEMS = 200  # With so many, a known format is sure, and the rest of the text isn't looked at.
_OUTNUMBERS = 5  # A few dicts among five times as many train lines are asides, such as a final result.


class PlainTextOrKnown:
    def __init__(self, problem_at: dict[int, str]) -> None:
        self._problem_at = problem_at
        self._reader: GuessingReader | None = GuessingReader()
        self._items = self._known_records = 0
        self._has_given = self._has_switched = False
        self.chosen: GuessingReader | None = None  # While the file is read as plain text.

    @property
    def reader(self) -> GuessingReader | None:
        return self._reader

    @property
    def needs_reread(self) -> bool:
        return self._has_switched or bool(self.chosen and self.chosen.needs_reread)

    def add(self, first: int, lines: list[bytes], items: int, converter: Converter) -> None:
        """`converter` has had the lines' `items`."""
        self._items += items
        if converter.has_typed_records or (converter.format and self._items >= _ENOUGH_ITEMS):
            self._reader = None
        elif self._reader and not (items == len(lines) and all(line.startswith(b"{") for line in lines[:8])):
            self._reader.add(first, lines)

    def chunks(self, converter: Converter, *, final: bool) -> Iterator[Chunk]:
        known: Iterable[Chunk] = converter.chunks()
        reader = self._reader
        if reader and reader.segments:
            known = list(known)
            self._known_records += sum(chunk.size for chunk in known)
            if reader.segments >= _OUTNUMBERS * self._known_records:
                reader.update(final=final)
        is_plain = (
            reader is not None
            and reader.format is not None
            and reader.train_rows >= _OUTNUMBERS * self._known_records
            and not converter.has_typed_records
        )
        self._has_switched |= self._has_given and is_plain != (self.chosen is not None)
        self.chosen = reader if is_plain else None
        if self._has_switched:
            return
        for chunk in self._plain_chunks(self.chosen) if self.chosen else known:
            self._has_given = True
            yield chunk

    def _plain_chunks(self, reader: GuessingReader) -> Iterator[Chunk]:
        # A dict in no known format was reported, but the rule may have read its line.
        for line in reader.lines_read_among(list(self._problem_at)):
            del self._problem_at[line]
        return from_batches(reader.new_records())

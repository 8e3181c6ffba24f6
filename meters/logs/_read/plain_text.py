"""Decides whether a job's output is read as plain text, or by a known format."""

from collections.abc import Iterable, Iterator

from meters.logs._decode.part import Part
from meters.logs._formats.generic import JsonRows
from meters.logs._plain.reader import GuessingReader
from meters.logs._plain.results.explain import ReadLines
from meters.logs._plain.templates.names import is_measure
from meters.logs._read.converter import Converter
from meters.logs._table.chunks import from_batches
from meters.logs._table.store import Chunk

_ENOUGH_ITEMS = 200  # With so many, a known format is sure, and the rest of the text isn't looked at.
# A few dicts among this many times more train lines are asides. For val results, twice is enough.
_OUTNUMBERS = 5


class PlainTextOrKnown:
    def __init__(self, problem_at: dict[int, str]) -> None:
        self._problem_at = problem_at
        self._reader: GuessingReader | None = GuessingReader()
        self._items = self._known_records = self._rows_to_beat = 0
        self._known: list[ReadLines] = []  # By a known writer of plain text.
        self._has_given = self._has_switched = False
        self.chosen: GuessingReader | None = None  # While the file is read as plain text.

    def parts(self, converter: Converter) -> list[Part]:
        """The shapes of the lines, unless the file's records are dicts."""
        if self._reader is None or (converter.has_records and not self.chosen and not _reads_text(converter)):
            return []
        return (
            self._reader.parts if self.chosen or not self._known else self._reader.parts_as_read(self._known)
        )

    @property
    def needs_reread(self) -> bool:
        return self._has_switched or bool(self.chosen and self.chosen.needs_reread)

    def add(self, first: int, lines: list[bytes], items: int, converter: Converter) -> None:
        """`converter` has had the lines' `items`."""
        self._items += items
        is_sure = converter.format and self._items >= _ENOUGH_ITEMS and not _reads_text(converter)
        if converter.has_typed_records or is_sure:
            self._reader = None
        elif self._reader and not (items == len(lines) and all(line.startswith(b"{") for line in lines[:8])):
            self._reader.add(first, lines)

    def chunks(self, converter: Converter, *, final: bool) -> Iterator[Chunk]:
        known: Iterable[Chunk] = converter.chunks()
        reader = self._reader
        if reader and reader.segments:
            known = list(known)
            self._note(known, converter)
            if self._known_records < _ENOUGH_ITEMS and reader.segments >= self._rows_to_beat:
                reader.update(final=final)
        is_plain = (
            reader is not None
            and reader.format is not None
            and self._known_records < _ENOUGH_ITEMS
            and reader.train_rows >= self._rows_to_beat
            and not converter.has_typed_records
        )
        self._has_switched |= self._has_given and is_plain != (self.chosen is not None)
        self.chosen = reader if is_plain else None
        if self._has_switched:
            return
        for chunk in self._plain_chunks(self.chosen) if self.chosen else known:
            self._has_given = True
            yield chunk

    def _note(self, known: Iterable[Chunk], converter: Converter) -> None:
        for block in (block for chunk in known for block in chunk.blocks):
            # Any dict with an `epoch` is a row of JSON, though it may be a config.
            if not isinstance(converter.format, JsonRows) or any(map(is_measure, block.columns)):
                self._known_records += len(block.lines)
                is_train = block.kind.startswith("train") or _reads_text(converter)
                self._rows_to_beat += len(block.lines) * (_OUTNUMBERS if is_train else 2)
            if _reads_text(converter):
                self._known.append(
                    ReadLines(block.kind, [key for key in block.columns if key != "_type"], block.lines)
                )

    def _plain_chunks(self, reader: GuessingReader) -> Iterator[Chunk]:
        # A dict in no known format was reported, but the rule may have read its line.
        for line in reader.lines_read_among(list(self._problem_at)):
            del self._problem_at[line]
        return from_batches(reader.new_records())


def _reads_text(converter: Converter) -> bool:
    return converter.format is not None and converter.format.marker is not None

"""Reads one file through the stages: bytes, lines, items, rows, records."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain

import orjson

from meters.logs import _formats
from meters.logs._decode import events
from meters.logs._decode.csv_file import CsvDecoder, detect_delimiter
from meters.logs._decode.item import Item
from meters.logs._decode.json_document import JsonDocumentDecoder, is_document
from meters.logs._decode.text import TextDecoder
from meters.logs._files.byte_reader import ByteReader
from meters.logs._files.crashes import Crashes
from meters.logs._files.find import is_folder
from meters.logs._files.lines import LineReader, NotText, Problem
from meters.logs._formats.base import Format
from meters.logs._formats.pyslowfast import MetersRecords, PySlowFast, declared_type
from meters.logs._formats.rows import RecordBuilder
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.schemas._base import RecordDict
from meters.schemas._fields import FORMAT_VERSION
from meters.schemas._records import MODEL_OF_TYPE

_FORMATS_OF = {
    TextDecoder: _formats.IN_TEXT,
    CsvDecoder: _formats.IN_TABLES,
    JsonDocumentDecoder: _formats.IN_DOCUMENTS,
}
_SAMPLE_SIZE = 200  # The number of items from which the format is detected.
_BATCH_SIZE = 2000
_DETECTION_BYTES = 2**16  # With no record in fewer bytes, the file type may yet change.

RecordBatch = tuple[Sequence[RecordDict], Sequence[int]]  # Records, and the line of each.


class LogReader:
    """`path` is a file, `-`, or a folder of event files. Each `read` continues where the last stopped."""

    def __init__(self, path: str, options: ReadOptions = DEFAULT_OPTIONS) -> None:
        on_read = options.on_read
        self._lines = LineReader(path, on_read)
        self.name = self._lines.name
        self.crashes = Crashes()
        self._problem_at: dict[int, str] = {}
        self._decoder: TextDecoder | None = None
        self._events: events.EventFileDecoder | None = None
        self._folder = events.EventFolderDecoder(path, self.add_problem, on_read) if is_folder(path) else None
        self._sample: list[Item] = []
        self._pending: list[Item] = []
        self._format: Format | None = None
        self._builder = RecordBuilder(None)
        self._has_yielded = False
        self.needs_reread = False  # Later lines have changed the meaning of records already yielded.

    @property
    def format(self) -> str | None:
        return self._format.name if self._format else None

    @property
    def has_typed_records(self) -> bool:
        """Whether the records named their own types."""
        return isinstance(self._format, PySlowFast)

    @property
    def problems(self) -> list[Problem]:
        return [Problem(line, reason, self.name) for line, reason in sorted(self._problem_at.items())]

    @property
    def modified(self) -> float | None:
        return max((each.modified for each in self._files() if each.modified is not None), default=None)

    def add_problem(self, line: int, reason: str) -> None:
        self._problem_at.setdefault(line, reason)

    def read(self, *, final: bool = True) -> Iterator[RecordBatch]:
        """Unless `final`, the file is still being written, so an incomplete last line is held back."""
        blocks: Iterator[bytes] = iter(()) if self._folder else self._lines.bytes.blocks()
        start = next(blocks, b"")
        if self._decoder is None and self._events is None and events.is_event_file(start):
            self._events = events.EventFileDecoder(self._lines.bytes, self.add_problem)
        blocks = chain([start] if start else [], blocks)
        if self._folder:
            self._enqueue(events.join_by_step(self._folder.scalars(final=final)))
        elif self._events:
            self._enqueue(events.join_by_step(self._events.scalars(blocks, final=final)))
        else:
            yield from self._read_lines(blocks, final)
        yield from self._build_records()

    def must_reopen(self) -> bool:
        """Whether a new reader must start from the top: the file was replaced, or `needs_reread`."""
        # The first few lines may not be enough to detect the file type.
        is_undetected = (
            not self._has_yielded and self._folder is None and self._lines.bytes.offset < _DETECTION_BYTES
        )
        or_grew = is_undetected or (self._decoder is not None and self._decoder.is_rewritten)
        return self.needs_reread or any(each.was_replaced(or_grew=or_grew) for each in self._files())

    def explain_no_records(self) -> str:
        """A message for a file without records. Raises if it is empty, damaged or binary."""
        if self._folder or self._events:
            return f"{self.name} holds no records: its events have no scalars"
        try:
            self._lines.raise_unless_text()
        except NotText as error:
            raise NotText(
                f"{error}. It reads {_formats.NAMES}; as they are, or as .gz, .bz2 or .xz"
            ) from None
        return (
            f"{self.name} holds no records in a format that meters reads: {_formats.NAMES}. "
            "A row needs an epoch or a step"
        )

    def _files(self) -> list[ByteReader]:
        return [file.bytes for file in self._folder.files.values()] if self._folder else [self._lines.bytes]

    def _read_lines(self, blocks: Iterable[bytes], final: bool) -> Iterator[RecordBatch]:
        for chunk in self._lines.chunks(blocks, final=final):
            if isinstance(chunk, Problem):
                self._problem_at[chunk.line] = chunk.reason
                continue
            first, lines = chunk
            decoder = self._decoder = self._decoder or self._decoder_for(lines)
            if (
                not self._pending
                and (self._format is None or self.has_typed_records)
                and (own := _parse_own_lines(lines))
            ):
                self._format, self._has_yielded = self._format or MetersRecords(), True
                yield own, range(first, first + len(lines))
                continue
            self.crashes.read(first, lines)
            self._enqueue(decoder.items(first, lines))
            if self._format is None and len(self._sample) >= _SAMPLE_SIZE:
                self._choose_format()
            if self.has_typed_records:  # Other formats may need the whole file to read its first row.
                yield from self._build_records()
        if self._decoder and self._decoder.is_rewritten and not final:
            yield from self._read_lines((), final=True)
        elif self._decoder:
            self._enqueue(self._decoder.finish())

    def _decoder_for(self, lines: list[bytes]) -> TextDecoder:
        if is_document(lines):
            return JsonDocumentDecoder(self.add_problem)
        delimiter = None if any(b'"_type"' in line for line in lines[:40]) else detect_delimiter(lines)
        return (
            CsvDecoder(self.add_problem, delimiter)
            if delimiter
            else TextDecoder(self.add_problem, _formats.MARKERS)
        )

    def _enqueue(self, items: Iterable[Item]) -> None:
        new = list(items)
        self._pending += new
        if self._format is None or len(self._sample) < _SAMPLE_SIZE:
            self._sample = (self._sample + new)[: _SAMPLE_SIZE if self._format else None]

    def _choose_format(self) -> None:
        if isinstance(self._format, MetersRecords):
            return
        formats = _FORMATS_OF[type(self._decoder)] if self._decoder else _formats.IN_EVENTS
        chosen = _formats.detect_format(formats, self._sample)
        if chosen is None:
            self._report_unread(self._pending, ())
            self._sample, self._pending = [], []
        elif type(self._format) is not chosen and not (
            self.has_typed_records and issubclass(chosen, PySlowFast)
        ):
            self.needs_reread = self._has_yielded
            self._format, self._builder = chosen(), RecordBuilder(chosen.first_epoch)
        del self._sample[_SAMPLE_SIZE * 10 :]

    def _build_records(self) -> Iterator[RecordBatch]:
        if self._pending and not (self.has_typed_records and len(self._sample) >= _SAMPLE_SIZE):
            self._choose_format()
        items, self._pending = self._pending, []
        if self._format is None or not items:
            return
        # A record that names its type is read in any file.
        typed = [] if self.has_typed_records else [item for item in items if declared_type(item.data)]
        others = [item for item in items if not declared_type(item.data)] if typed else items
        rows = [*self._format.rows(others), *PySlowFast().rows(typed)]
        if typed:
            rows.sort(key=lambda row: row.line)
        self._report_unread(items, {row.line for row in rows})
        traits, numbered = self._builder.traits, list(self._builder.records(rows))
        self.needs_reread |= self._has_yielded and traits != self._builder.traits
        self._has_yielded |= bool(numbered)
        for start in range(0, len(numbered), _BATCH_SIZE):
            lines, records = zip(*numbered[start : start + _BATCH_SIZE], strict=True)
            yield records, lines

    def _report_unread(self, items: Iterable[Item], read: Container[int]) -> None:
        """Report the items that look like records but gave no row, so that none is dropped silently."""
        if type(self._decoder) is not TextDecoder and type(self._decoder) is not JsonDocumentDecoder:
            return
        for line, data, _, tagged, _ in items:
            if line not in read and "_type" not in data and (tagged or isinstance(data.get("loss"), float)):
                if self._format and self._format.ignores(data):
                    continue
                where = f"this file's format, {self.format}" if self._format else "any known format"
                self.add_problem(line, f"has no _type, and doesn't match {where}")


def _parse_own_lines(lines: list[bytes]) -> list[RecordDict] | None:
    """Fast path for a chunk of only our own JSON lines; otherwise None. The store checks nesting depth."""
    try:
        records = list(map(orjson.loads, lines))
        heads = {(record["_type"], record["_v"], type(record["_v"])) for record in records}
    except (ValueError, TypeError, KeyError):
        return None
    return (
        records
        if all(kind in MODEL_OF_TYPE and rest == [FORMAT_VERSION, int] for kind, *rest in heads)
        else None
    )

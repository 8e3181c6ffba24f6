"""Reads a file of lines: a table, a JSON document, or a job's output."""

from collections.abc import Iterable, Iterator, Sequence

from meters._display import display_text
from meters._errors import warn
from meters.logs import _formats
from meters.logs._decode.csv_file import CsvDecoder, detect_delimiter
from meters.logs._decode.item import OnProblem
from meters.logs._decode.json_document import JsonDocumentDecoder, is_document
from meters.logs._decode.json_lists import holds_lists, read_lists
from meters.logs._decode.part import Part
from meters.logs._decode.text import TextDecoder
from meters.logs._files.crashes import Crashes
from meters.logs._files.lines import LineReader, NotText, Problem
from meters.logs._plain.patterns import PatternReader
from meters.logs._read.converter import Converter
from meters.logs._read.options import Patterns
from meters.logs._read.own_lines import read_own_lines
from meters.logs._read.plain_text import PlainTextOrKnown
from meters.logs._read.source import Source
from meters.logs._table.chunks import from_batches
from meters.logs._table.store import Chunk

_DETECTION_BYTES = 2**16  # With no record in fewer bytes, the file type may yet change.


class TextSource(Source):
    """A known writer's lines and dicts come first. Without them, the general rule reads the plain text.

    With patterns, only they do.
    """

    def __init__(
        self, lines: LineReader, problem_at: dict[int, str], crashes: Crashes, patterns: Patterns
    ) -> None:
        self._lines, self._problem_at, self._crashes = lines, problem_at, crashes
        self._by_pattern = PatternReader(patterns) if patterns else None
        self._plain = PlainTextOrKnown(problem_at)
        self._on_problem: OnProblem = problem_at.setdefault
        super().__init__(Converter(_formats.IN_TEXT, self._on_problem), [lines.bytes])
        self._decoder: TextDecoder | CsvDecoder | None = None
        self._lists: list[bytes] | None = None  # The lines of a JSON object of lists.

    @property
    def format(self) -> str | None:
        reader = self._by_pattern or self._plain.chosen
        return reader.format if reader else super().format

    @property
    def is_plain_text(self) -> bool:
        return bool(self._by_pattern or self._plain.chosen)

    @property
    def parts(self) -> Sequence[Part]:
        if self._by_pattern:
            return self._by_pattern.parts
        shapes = self._plain.parts(self.converter)
        return shapes if self._plain.chosen else [*super().parts, *shapes]

    @property
    def needs_reread(self) -> bool:
        if self._by_pattern:
            return self._by_pattern.needs_reread
        return self._plain.needs_reread or (super().needs_reread and not self._plain.chosen)

    def chunks(self, blocks: Iterable[bytes], *, final: bool) -> Iterator[Chunk]:
        yield from self._read_lines(blocks, final)
        if self._by_pattern:
            yield from self._pattern_chunks(self._by_pattern, final)
            return
        if self._is_rewritten and not final:  # Its last line has no end.
            yield from self._read_lines((), final=True)
        if self._lists:
            self.converter.add_batches(read_lists(self._lists, self._on_problem))
            self._lists = []
        elif isinstance(self._decoder, TextDecoder):
            self.converter.add_items(self._decoder.finish())
        yield from self._plain.chunks(self.converter, final=final)

    def was_replaced(self) -> bool:
        file = self._lines.bytes
        is_undetected = (
            not (self.converter.has_records or self._by_pattern or self._plain.chosen)
            and file.offset < _DETECTION_BYTES
        )
        return file.was_replaced(or_grew=is_undetected or self._is_rewritten)

    def explain_no_records(self, name: str) -> str:
        try:
            self._lines.raise_unless_text()
        except NotText as error:
            raise NotText(
                f"{error}. It reads {_formats.NAMES}; as they are, or as .gz, .bz2 or .xz"
            ) from None
        if self._by_pattern:
            raise ValueError(f"{name}: {self._by_pattern.why_no_rows()}")
        return (
            f"{name} holds no records in a format that meters reads: {_formats.NAMES}. "
            "A row needs an epoch or a step, and plain text needs a line with a loss that repeats. "
            "`meters explain` shows why each line wasn't read, and a `--pattern` that would read it"
        )

    def _pattern_chunks(self, reader: PatternReader, final: bool) -> Iterator[Chunk]:
        records = reader.new_records()
        if final and records and reader.unmatched:
            warn(display_text(f"{self._lines.name}: {reader.why_no_rows()}"))
        return from_batches(records)

    @property
    def _is_rewritten(self) -> bool:
        """Whether writers replace the whole file instead of appending to it."""
        return self._lists is not None or isinstance(self._decoder, JsonDocumentDecoder)

    def _read_lines(self, blocks: Iterable[bytes], final: bool) -> Iterator[Chunk]:
        for chunk in self._lines.chunks(blocks, final=final):
            if isinstance(chunk, Problem):
                self._problem_at[chunk.line] = chunk.reason  # It is the cause of any other on that line.
                continue
            first, lines = chunk
            if self._by_pattern:
                self._crashes.read(first, lines)
                self._by_pattern.add(first, lines)
                continue
            converter = self.converter
            may_be_own = not converter.is_waiting and (
                converter.format is None or converter.has_typed_records
            )
            if may_be_own and (own := read_own_lines(first, lines, self._on_problem)):
                self._decoder = self._decoder or TextDecoder(self._on_problem, _formats.MARKERS)
                converter.note_own_records()
                yield own
                continue
            self._crashes.read(first, lines)
            self._decode(first, lines)
            if (
                self.converter.has_typed_records
            ):  # Other formats may need the whole file to read its first row.
                yield from self.converter.chunks()

    def _decode(self, first: int, lines: list[bytes]) -> None:
        if self._decoder is None and self._lists is None:
            self._choose_decoder(lines)
        if self._lists is not None:
            self._lists += lines
        elif isinstance(self._decoder, CsvDecoder):
            self.converter.add_batches(list(self._decoder.batches(first, lines)), self._decoder.header)
        elif isinstance(self._decoder, JsonDocumentDecoder):
            self.converter.add_items(self._decoder.items(first, lines))
        elif self._decoder:
            items = list(self._decoder.items(first, lines))
            self.converter.add_items(items)
            self._plain.add(first, lines, len(items), self.converter)

    def _choose_decoder(self, lines: list[bytes]) -> None:
        on_problem = self._on_problem
        if is_document(lines):
            self._decoder, self.converter = (
                JsonDocumentDecoder(on_problem),
                Converter(_formats.IN_DOCUMENTS, on_problem),
            )
        elif holds_lists(lines):
            self._lists, self.converter = [], Converter(_formats.IN_LISTS)
        elif not any(b'"_type"' in line for line in lines[:40]) and (delimiter := detect_delimiter(lines)):
            self._decoder, self.converter = CsvDecoder(on_problem, delimiter), Converter(_formats.IN_TABLES)
        else:
            self._decoder = TextDecoder(on_problem, _formats.MARKERS)

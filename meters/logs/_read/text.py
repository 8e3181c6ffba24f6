"""Reads a file of lines: a table, a JSON document, or a job's output."""

from collections.abc import Iterable, Iterator

from meters.logs import _formats
from meters.logs._decode.csv_file import CsvDecoder, detect_delimiter
from meters.logs._decode.item import OnProblem
from meters.logs._decode.json_document import JsonDocumentDecoder, is_document
from meters.logs._decode.json_lists import holds_lists, read_lists
from meters.logs._decode.text import TextDecoder
from meters.logs._files.crashes import Crashes
from meters.logs._files.lines import LineReader, NotText, Problem
from meters.logs._read.converter import Converter
from meters.logs._read.options import Patterns
from meters.logs._read.own_lines import read_own_lines
from meters.logs._read.source import Source
from meters.logs._table.store import Chunk

_DETECTION_BYTES = 2**16  # With no record in fewer bytes, the file type may yet change.


class TextSource(Source):
    def __init__(
        self, lines: LineReader, problem_at: dict[int, str], crashes: Crashes, patterns: Patterns
    ) -> None:
        self._lines, self._problem_at, self._crashes, self._patterns = lines, problem_at, crashes, patterns
        self._on_problem: OnProblem = problem_at.setdefault
        super().__init__(Converter(_formats.IN_TEXT, self._on_problem), [lines.bytes])
        self._decoder: TextDecoder | CsvDecoder | None = None
        self._lists: list[bytes] | None = None  # The lines of a JSON object of lists.

    def chunks(self, blocks: Iterable[bytes], *, final: bool) -> Iterator[Chunk]:
        yield from self._read_lines(blocks, final)
        if self._is_rewritten and not final:  # Its last line has no end.
            yield from self._read_lines((), final=True)
        if self._lists:
            self.converter.add_batches(read_lists(self._lists, self._on_problem))
            self._lists = []
        elif isinstance(self._decoder, TextDecoder):
            self.converter.add_items(self._decoder.finish())
        yield from self.converter.chunks()

    def was_replaced(self) -> bool:
        file = self._lines.bytes
        is_undetected = not self.converter.has_records and file.offset < _DETECTION_BYTES
        return file.was_replaced(or_grew=is_undetected or self._is_rewritten)

    def explain_no_records(self, name: str) -> str:
        try:
            self._lines.raise_unless_text()
        except NotText as error:
            raise NotText(
                f"{error}. It reads {_formats.NAMES}; as they are, or as .gz, .bz2 or .xz"
            ) from None
        return (
            f"{name} holds no records in a format that meters reads: {_formats.NAMES}. "
            "A row needs an epoch or a step"
        )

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
        elif self._decoder:
            self.converter.add_items(self._decoder.items(first, lines))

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

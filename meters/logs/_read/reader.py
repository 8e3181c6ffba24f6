"""Reads one log, whatever its type of file, from where the last read stopped."""

from collections.abc import Iterator, Sequence
from itertools import chain

from meters.logs._decode.events import is_event_file
from meters.logs._decode.part import Part
from meters.logs._files.crashes import Crashes
from meters.logs._files.find import is_folder
from meters.logs._files.lines import LineReader, Problem
from meters.logs._read.events import EventFileSource, EventFolderSource
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._read.source import Source
from meters.logs._read.text import TextSource
from meters.logs._table.store import Chunk


class LogReader:
    """`path` is a file, `-`, or a folder of event files."""

    def __init__(self, path: str, options: ReadOptions = DEFAULT_OPTIONS) -> None:
        self._lines = LineReader(path, options.on_read)
        self.name = self._lines.name
        self.crashes = Crashes()
        self._problem_at: dict[int, str] = {}
        self._is_folder = is_folder(path)
        self._source: Source = (
            EventFolderSource(path, self.add_problem, options.on_read)
            if self._is_folder
            else TextSource(self._lines, self._problem_at, self.crashes, options.patterns)
        )

    @property
    def format(self) -> str | None:
        return self._source.format

    @property
    def has_typed_records(self) -> bool:
        """Whether the records named their own types."""
        return self._source.converter.has_typed_records

    @property
    def parts(self) -> Sequence[Part]:
        return self._source.parts

    @property
    def problems(self) -> list[Problem]:
        return [Problem(line, reason, self.name) for line, reason in sorted(self._problem_at.items())]

    @property
    def modified(self) -> float | None:
        return self._source.modified

    @property
    def needs_reread(self) -> bool:
        """Whether later lines have changed the meaning of records already yielded."""
        return self._source.needs_reread

    def add_problem(self, line: int, reason: str) -> None:
        self._problem_at.setdefault(line, reason)

    def read(self, *, final: bool = True) -> Iterator[Chunk]:
        """Unless `final`, the file is still being written, so an incomplete last line is held back."""
        file = self._lines.bytes
        is_start = not file.offset
        blocks: Iterator[bytes] = iter(()) if self._is_folder else file.blocks()
        start = next(blocks, b"")
        if is_start and is_event_file(start):
            self._source = EventFileSource(file, self.add_problem)
        return self._source.chunks(chain([start] if start else [], blocks), final=final)

    def must_reopen(self) -> bool:
        """Whether a new reader must start from the top: the file was replaced, or `needs_reread`."""
        return self.needs_reread or self._source.was_replaced()

    def explain_no_records(self) -> str:
        """A message for a file without records. Raises if it is empty, damaged or binary."""
        return self._source.explain_no_records(self.name)

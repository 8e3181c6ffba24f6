"""Reads one log, whatever its type of file, from where the last read stopped."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import chain

from meters.logs._decode.events import is_event_file
from meters.logs._decode.mlflow_store import MlflowDatabase, MlflowFolder
from meters.logs._decode.part import Part
from meters.logs._decode.wandb_file import is_wandb_log
from meters.logs._files import trackers
from meters.logs._files.crashes import Crashes
from meters.logs._files.find import is_folder
from meters.logs._files.lines import EmptyLog, LineReader, Problem
from meters.logs._read.events import EventFileSource, EventFolderSource
from meters.logs._read.loss_curves import LossCurves
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._read.source import Source
from meters.logs._read.text import TextSource
from meters.logs._read.trackers import MlflowSource, TrackerSource, WandBSource
from meters.logs._table.store import Chunk, RecordStore

_LINES_AFTER_A_CRASH = 100  # Its own traceback, a launcher's report, and a scheduler's.


class LogReader:
    """`path` is a file, `-`, a folder of event files, or a run in an MLflow store."""

    def __init__(self, path: str, options: ReadOptions = DEFAULT_OPTIONS) -> None:
        self._lines = LineReader(path, options.on_read)
        self.name = self._lines.name
        self.crashes = Crashes()
        self._problem_at: dict[int, str] = {}
        self.record_count = self._last_line = 0
        self.has_ended = False  # The last record is a `run_end`.
        self.has_measurements = False  # A tracker's run may have only a start and an end.
        self.followed_curves = LossCurves()  # Kept only of a growing log, whose records nobody stores.
        source = self._source_of_several_files(path, options)
        self._is_one_file = source is None
        self._source = source or TextSource(self._lines, self._problem_at, self.crashes, options.patterns)

    @property
    def format(self) -> str | None:
        return self._source.format

    @property
    def is_plain_text(self) -> bool:
        """Whether the general rule or a pattern has read it."""
        return isinstance(self._source, TextSource) and self._source.is_plain_text

    @property
    def run_name(self) -> str | None:
        """What a tracker calls the run."""
        source = self._source
        return source.run.name if isinstance(source, TrackerSource) and source.run else None

    @property
    def final_crash(self) -> str | None:
        """The error that follows the last record."""
        return self.crashes.between(self._last_line, math.inf)

    @property
    def ends_in_a_crash(self) -> bool:
        """Whether little follows that error. Otherwise the text only quotes it, or its program went on."""
        last_lines = max(self._lines.count - _LINES_AFTER_A_CRASH, self._last_line)
        return self.crashes.between(last_lines, math.inf) is not None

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
        blocks: Iterator[bytes] = file.blocks() if self._is_one_file else iter(())
        start = next(blocks, b"")
        if is_start and is_event_file(start):
            self._source = EventFileSource(file, self.add_problem)
        elif is_start and is_wandb_log(start):
            self._source = WandBSource(file, self.add_problem)
        for chunk in self._source.chunks(chain([start] if start else [], blocks), final=final):
            self._note(chunk, is_followed=not final)
            yield chunk

    def must_reopen(self) -> bool:
        """Whether a new reader must start from the top: the file was replaced, or `needs_reread`."""
        return self.needs_reread or self._source.was_replaced()

    def explain_no_records(self) -> str:
        """A message for a file without records. Raises if it is empty, damaged, binary or no log."""
        if trackers.is_wandb_file(self.name) and not self._lines.bytes.offset:
            raise EmptyLog(
                f"{self.name} is empty: W&B writes 32 KiB at a time, and the rest when the run ends"
            )
        message = self._source.explain_no_records(self.name)
        if self.ends_in_a_crash:
            return f"{self.name} has no records, and ends in a crash: {self.final_crash}"
        return message

    def _source_of_several_files(self, path: str, options: ReadOptions) -> Source | None:
        full = os.path.expanduser(path)
        if is_folder(path):
            if trackers.mlflow_meta(full):
                return MlflowSource(MlflowFolder(full, options.on_read), self.add_problem)
            return EventFolderSource(path, self.add_problem, options.on_read)
        if path != "-" and (run := trackers.database_and_run(full)):
            return MlflowSource(MlflowDatabase(*run), self.add_problem)
        return None

    def _note(self, chunk: Chunk, *, is_followed: bool) -> None:
        self.record_count += chunk.size
        for block in chunk.blocks:
            if (last_line := int(block.lines.max())) >= self._last_line:
                self._last_line, self.has_ended = last_line, block.kind == "run_end"
            self.has_measurements |= block.kind not in ("run_start", "run_end")
        if is_followed:
            store = RecordStore()
            store.add(0, chunk, self.add_problem)
            self.followed_curves.add(store)

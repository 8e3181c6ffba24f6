"""Loads files into `Contents`, and searches folders for logs."""

import errno
import math
import os
from collections.abc import Iterator, Sequence

from meters._display import display_text
from meters._errors import warn
from meters.logs import _formats
from meters.logs._analysis.contents import Contents, FileInfo, LoadedLog
from meters.logs._files import find
from meters.logs._files.lines import EmptyLog, Problem
from meters.logs._read.duplicates import without_duplicates
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._read.reader import LogReader
from meters.logs._table.store import RecordStore


def load(paths: Sequence[str], options: ReadOptions, *, skips_empty: bool) -> LoadedLog:
    """Read the paths as one log, with a warning for each file that has problems."""
    if len(paths) == 1 and find.is_folder(paths[0]) and not _only_events_in(paths[0]):
        only = _only_log_in(paths[0], options)
        if only.problems:
            warn(display_text(describe_problems(only.problems)))
        return only
    store, files, problems = RecordStore(), list[FileInfo](), list[Problem]()
    for path in paths:
        before = store.size
        reader = LogReader(
            single_log_path(path, options._replace(on_read=None)) if find.is_folder(path) else path, options
        )
        files.append(_read_into(store, len(files), reader))
        try:
            no_records = None if store.size > before else reader.explain_no_records()
        except EmptyLog as error:
            if not skips_empty:
                raise
            no_records = str(error)
        problems += reader.problems
        if message := describe_problems(reader.problems) or no_records:
            warn(display_text(message))
    return LoadedLog(Contents(store, files), problems)


def search(folder: str, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator[LoadedLog | Problem]:
    """Each log under a folder, and a problem for each file that seems to be a log but can't be read."""
    found: list[LoadedLog] = []
    for path in find.candidates(folder):
        result, should_report = _try_load(path, options)
        if isinstance(result, LoadedLog):
            found.append(result)
        elif should_report:
            yield result
    yield from without_duplicates(found)


def try_load_file(path: str, options: ReadOptions) -> LoadedLog | Problem:
    return _try_load(path, options)[0]


def _try_load(path: str, options: ReadOptions) -> tuple[LoadedLog | Problem, bool]:
    """The log or a problem, and whether a folder search should report it. Text without records isn't."""
    store, reader, should_report = RecordStore(), LogReader(path, options), find.is_named_as_a_log(path)
    try:
        file = _read_into(store, 0, reader)
        if store.counts:
            return LoadedLog(Contents(store, [file]), reader.problems), True
        reason = describe_problems(reader.problems) or reader.explain_no_records()
        if crash := reader.crashes.between(0, math.inf):
            reason, should_report = f"has no records, and ends in a crash: {crash}", True
        elif not reader.problems and ".jsonl" not in path:
            should_report = False
    except (OSError, ValueError, ImportError) as error:
        reason = getattr(error, "strerror", None) or str(error)
    return Problem(0, reason.removeprefix(reader.name).lstrip(": "), reader.name), should_report


def single_log_path(folder: str, options: ReadOptions = DEFAULT_OPTIONS) -> str:
    return _only_events_in(folder) or _only_log_in(folder, options).contents.files[0].name


def _only_events_in(folder: str) -> str | None:
    """The event folder, if it is the only candidate. Then no file has to be read to find the log."""
    paths = list(find.candidates(folder))
    return paths[0] if len(paths) == 1 and find.is_folder(paths[0]) else None


def _only_log_in(folder: str, options: ReadOptions) -> LoadedLog:
    logs = [each for each in search(folder, options) if isinstance(each, LoadedLog)]
    if len(logs) == 1:
        return logs[0]
    names = [os.path.relpath(log.contents.files[0].name, os.path.expanduser(folder)) for log in logs[:5]]
    reason = f"holds {len(logs)} logs ({', '.join(names)}{', ...' * (len(logs) > 5)})"
    reason += "; name one, or use read_runs or `meters runs`"
    reason = reason if logs else f"holds no log in a format that meters reads: {_formats.NAMES}"
    raise IsADirectoryError(errno.EISDIR, f"This folder {reason}", folder)


def describe_problems(problems: Sequence[Problem]) -> str | None:
    if not problems:
        return None
    first, last = problems[0], problems[-1]
    more = f"; line {last.line}: {last.reason}" if last is not first else ""
    return (
        f"{first.file}: {len(problems)} line(s) could not be read "
        f"(line {first.line}: {first.reason}{more}); log.problems lists all"
    )


def _read_into(store: RecordStore, number: int, reader: LogReader) -> FileInfo:
    for chunk in reader.read():
        store.add(number, chunk, reader.add_problem)
    return FileInfo(
        reader.name,
        reader.format,
        reader.has_typed_records,
        reader.modified,
        reader.crashes,
        parts=reader.parts,
    )

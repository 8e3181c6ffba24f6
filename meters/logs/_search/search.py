"""Finds the runs in files, folders and stores. Each file is read once, however often it is found."""

import errno
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meters.logs import _formats
from meters.logs._analysis.contents import Contents, FileInfo, LoadedLog
from meters.logs._files import find, trackers
from meters.logs._files.event_files import event_files
from meters.logs._files.lines import Problem
from meters.logs._files.quoted_crash import QuotedCrash
from meters.logs._read.options import ReadOptions
from meters.logs._read.reader import LogReader
from meters.logs._search.duplicates import FoundLog, crash_in_duplicate, find_duplicates
from meters.logs._search.screen import may_be_a_log
from meters.logs._table.store import RecordStore

_MAX_NAMES = 5


class ReadFile(NamedTuple):
    reader: LogReader
    store: RecordStore
    crash: str | None = None  # From another log of the same run.

    @property
    def info(self) -> FileInfo:
        reader = self.reader
        crashes = QuotedCrash(self.crash) if self.crash else reader.crashes
        return FileInfo(
            reader.name, reader.format, reader.has_typed_records, reader.modified, crashes, parts=reader.parts
        )

    @property
    def log(self) -> LoadedLog:
        return LoadedLog(Contents(self.store, [self.info]), self.reader.problems)


class Unread(NamedTuple):
    problem: Problem
    is_worth_reporting: bool  # Also where nobody has named the file.


def read_file(path: str, options: ReadOptions) -> ReadFile:
    reader, store = LogReader(path, options), RecordStore()
    for chunk in reader.read():
        store.add(0, chunk, reader.add_problem)
    return ReadFile(reader, store)


class Search:
    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._results: dict[str, ReadFile | Unread] = {}  # By real path.

    def runs_at(self, path: str) -> list[ReadFile | Problem]:
        """The logs, and a problem for each file that seems to be a log but can't be read."""
        if not find.holds_runs(path):
            return [result.problem if isinstance(result := self._read(path), Unread) else result]
        return list(self._runs_among(self._candidates(path))) or [
            Problem(0, f"this {_no_log_in(path)}", path)
        ]

    def only_run_in(self, folder: str) -> ReadFile:
        paths = self._candidates(folder)
        if len(paths) == 1 and (not os.path.isfile(paths[0]) or trackers.is_wandb_file(paths[0])):
            return read_file(paths[0], self._options)  # Its own error says most, as of a missing extra.
        return _only_one(folder, list(self._runs_among(paths)))

    def only_path_in(self, folder: str) -> str:
        """For a caller that reads the log itself. The likeliest file is read only if another is a log too."""
        paths = self._candidates(folder)
        likeliest = max(
            paths, key=lambda path: (".jsonl" in path, find.is_named_as_a_log(path)), default=None
        )
        others = (self._read(path) for path in paths if path != likeliest)
        if likeliest and not any(isinstance(each, ReadFile) for each in others):
            return likeliest
        return _only_one(folder, list(self._runs_among(paths))).reader.name

    def _candidates(self, folder: str) -> list[str]:
        return [path for path in find.candidates(folder) if may_be_a_log(path, self._options.patterns)]

    def _runs_among(self, paths: Sequence[str]) -> Iterator[ReadFile | Problem]:
        results = list(map(self._read, paths))
        found = {FoundLog(each.reader, each.store): each for each in results if isinstance(each, ReadFile)}
        # A tracker's own file says how its run ended, so its other files needn't.
        tracked = {each.wandb_folder for each in found if each.reader.run_name} - {None}
        for each in (each for each in results if isinstance(each, Unread) and each.is_worth_reporting):
            if trackers.wandb_run_folder(each.problem.file) not in tracked:
                yield each.problem
        for duplicate, original in find_duplicates(list(found)).items():
            del found[duplicate]
            if crash := crash_in_duplicate(duplicate, original):
                found[original] = found[original]._replace(crash=crash)
        yield from found.values()

    def _read(self, path: str) -> ReadFile | Unread:
        real = os.path.realpath(os.path.expanduser(path))
        if real not in self._results:
            self._results[real] = _try_to_read(path, self._options)
        return self._results[real]


def describe_problems(problems: Sequence[Problem]) -> str | None:
    if not problems:
        return None
    first, last = problems[0], problems[-1]
    more = f"; line {last.line}: {last.reason}" if last is not first else ""
    return (
        f"{first.file}: {len(problems)} line(s) could not be read "
        f"(line {first.line}: {first.reason}{more}); log.problems lists all"
    )


def _try_to_read(path: str, options: ReadOptions) -> ReadFile | Unread:
    name, file = "<stdin>" if path == "-" else path, None
    try:
        file = read_file(path, options)
        if file.store.counts:
            return file
        reader = file.reader
        problems = None if reader.ends_in_a_crash else describe_problems(reader.problems)
        reason = problems or reader.explain_no_records()
        is_worth_reporting = bool(problems or reader.ends_in_a_crash or ".jsonl" in os.path.basename(path))
    except (OSError, ValueError, ImportError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        # A pattern is meant for the logs that it matches.
        is_worth_reporting = find.is_named_as_a_log(path) and not (options.patterns and file)
        if isinstance(error, ImportError) and find.is_folder(path):  # The folder's other logs are still read.
            name = next((event_file for event_file, _ in event_files(os.path.expanduser(path))), name)
    return Unread(Problem(0, reason.removeprefix(name).lstrip(": "), name), is_worth_reporting)


def _only_one(path: str, found: Sequence[ReadFile | Problem]) -> ReadFile:
    logs = [each for each in found if isinstance(each, ReadFile)]
    # A folder that has one log of its own is that run's, whatever else was printed or tracked in it.
    own = [each for each in logs if not each.reader.is_plain_text and each.reader.run_name is None]
    if len(own or logs) == 1:
        return (own or logs)[0]
    if not logs:
        problems = [f"; {each.file}: {each.reason}" for each in found[:1] if isinstance(each, Problem)]
        raise IsADirectoryError(errno.EISDIR, f"This {_no_log_in(path)}{''.join(problems)}", path)
    names = [_label(log.reader, os.path.expanduser(path)) for log in logs[:_MAX_NAMES]]
    reason = (
        f"This {_noun(path)} holds {len(logs)} logs ({', '.join(names)}{', ...' * (len(logs) > _MAX_NAMES)})"
    )
    reason += f"; name one, such as {logs[0].reader.name}, or use read_runs or `meters runs`"
    raise IsADirectoryError(errno.EISDIR, reason, path)


def _label(reader: LogReader, root: str) -> str:
    path = os.path.relpath(reader.name, root)
    return f"{reader.run_name} in {path}" if reader.run_name else path


def _noun(path: str) -> str:
    return "folder" if find.is_folder(path) else "database"


def _no_log_in(path: str) -> str:
    if not find.is_folder(path):
        return "database holds no run"
    parent, name = os.path.split(os.path.normpath(path))
    database = os.path.join(parent, trackers.MLFLOW_DATABASE)
    if name == "mlruns" and find.holds_runs(database):
        return f"folder holds no log, but MLflow's artifacts; its runs are in {database}"
    return f"folder holds no log in a format that meters reads: {_formats.NAMES}"

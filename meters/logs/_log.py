"""`read_log`, and the log that it returns."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from meters._errors import warn
from meters.logs import _frames
from meters.logs._attempts import attempts
from meters.logs._plot import plot
from meters.logs._read import read_into
from meters.logs._source import EmptyLog, OnRead, Problem, Source
from meters.logs._store import Store
from meters.logs._summary import Summary, summarise
from meters.logs._table import Column, Table
from meters.schemas._lenient import lenient_record
from meters.schemas._records import Stats

Path = str | os.PathLike[str]


def read_log(path: Path | Iterable[Path]) -> "Log":
    """Read a training log, ours or another tool's. It may be gzipped, or still being written.

    A list of paths gives one log whose tables have a `file` column. Lines that look like records and can't
    be read are in `problems`, with one warning for each file.
    """
    return Log(path)


class Log:
    """The records of a log. `read_log` makes one."""

    counts: dict[str, int]
    """The number of records of each type."""
    problems: list[Problem]
    """Each line that looked like a record and wasn't read, with its `line` (from 1), `reason` and `file`."""

    def __init__(self, path: Path | Iterable[Path], _on_read: OnRead | None = None) -> None:
        self._several = (
            isinstance(path, Iterable) and not isinstance(path, str | bytes) and not hasattr(path, "read")
        )
        paths: list[Any] = list(path) if self._several else [path]  # type: ignore[arg-type]
        if not paths:
            raise ValueError("path is an empty list; if it came from a glob, nothing matched")
        for each in paths:
            if not isinstance(each, str | os.PathLike):
                raise TypeError(f"path must be a path or a list of paths, not {each!r}")
        self._store = Store()
        self.counts, self.problems = self._store.counts, []
        for each in paths:
            try:
                self._read(Source(os.fspath(each), _on_read))
            except EmptyLog as error:
                if len(paths) == 1:
                    raise
                warn(str(error))

    def records(self, type: str | None = None) -> Iterator[Stats]:
        """The records of one type, or all, in order. Values out of range are kept as they were written."""
        return map(lenient_record, self._store.wires(self._types(type)))

    def to_pandas(self, type: str | None = None) -> Any:
        """A row for each record of one type; or for every record, with a `_type` column."""
        return _frames.to_pandas(self._columns(type))

    def to_polars(self, type: str | None = None) -> Any:
        """The same table as `to_pandas`, in Polars."""
        return _frames.to_polars(self._columns(type))

    def summary(self) -> Summary:
        """Progress, the best epoch, last values, throughput, data wait, non-finite counts and restarts."""
        return summarise(self._store, self._attempts, len(self.problems))

    def plot(self, *keys: str) -> Any:
        """A matplotlib figure with a panel for each key; by default the loss and the main metric."""
        return plot(self._store, self._attempts, keys)

    def __repr__(self) -> str:
        return f"<Log of {', '.join(map(repr, self._store.files))}: {self.counts}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _read(self, source: Source) -> None:
        before = len(self._store.blocks)
        problems = read_into(self._store, source)
        self.problems += problems
        has_records = len(self._store.blocks) > before
        if not has_records:
            source.explain_no_records()
        if problems:
            first, last = problems[0], problems[-1]
            more = f"; line {last.line}: {last.reason}" if last is not first else ""
            warn(
                f"{source.name}: {len(problems)} line(s) could not be read "
                f"(line {first.line}: {first.reason}{more}); log.problems, or `meters validate`, lists all"
            )
        elif not has_records:
            warn(f"{source.name} holds no records")

    @cached_property
    def _attempts(self) -> Column:
        return attempts(self._store)

    def _types(self, kind: str | None) -> list[str]:
        if kind is None:
            return list(self.counts)
        if kind not in self.counts:
            raise EmptyLog(f"the log has no {kind!r} records; it has {', '.join(self.counts) or 'none'}")
        return [kind]

    def _columns(self, kind: str | None) -> dict[str, Column]:
        table = Table(self._store, self._types(kind))
        columns = {} if kind else {"_type": table.per_block(lambda block: block.kind, object)}
        columns.update(table.columns())
        columns["attempt"] = self._attempts[table.order]
        columns["line"] = table.per_block(lambda block: block.lines, np.int64)
        if self._several:
            columns["file"] = np.array(self._store.files, object)[table.files]
        if unread := [f"{count} of {key!r}" for key, count in table.unread.items() if count]:
            warn(
                f"some values don't fit their column, and are null ({', '.join(unread)}); records() has them"
            )
        return columns

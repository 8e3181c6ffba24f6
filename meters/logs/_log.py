"""`read_log`, and the log that it returns."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from meters import schemas
from meters._display import display_text
from meters._errors import warn
from meters._health.monitor import Health
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.summary import Summary, summarise
from meters.logs._explain import Explanation, explain
from meters.logs._files import find
from meters.logs._files.byte_reader import OnRead
from meters.logs._files.lines import EmptyLog, Problem
from meters.logs._read.options import Pattern, ReadOptions, checked_patterns
from meters.logs._render.plot import plot
from meters.logs._search.load import load
from meters.logs._table import frames
from meters.logs._table.table import Column
from meters.schemas._base import RecordDict
from meters.schemas._lenient import lenient_record
from meters.schemas._records import Stats

if TYPE_CHECKING:
    import pandas
    import polars
    from matplotlib.figure import Figure

Path = str | os.PathLike[str]
XUnit = Literal["epoch", "step", "elapsed", "samples", "tokens"]

_MAX_COLOURS = 40  # With more runs than this, those of one file share a colour.


def read_log(path: Path | Iterable[Path], pattern: Pattern | None = None) -> "Log":
    """Read a training log, ours or another tool's: a file, or a folder that holds one run.

    It may be compressed, or still being written. A list of paths gives one log whose tables have a `file`
    column. Lines that look like records and can't be read are in `problems`, with one warning for each file.

    `pattern` replaces all guessing. It is a regular expression, or a list of them, whose named groups are a
    row's names, such as `step`, `loss` and `val_loss`. `Log.explain` suggests one.
    """
    return Log(path, pattern=pattern)


class Log:
    """The records of a log. `read_log` makes one."""

    counts: dict[str, int]
    """The number of records of each type."""
    problems: list[Problem]
    """Each line that looked like a record and wasn't read, with its `line` (from 1), `reason` and `file`."""

    def __init__(
        self, path: Path | Iterable[Path], _on_read: OnRead | None = None, *, pattern: Pattern | None = None
    ) -> None:
        options = ReadOptions(_on_read, checked_patterns(pattern))
        given, is_list = checked_paths("path", path)
        paths = find.expand_globs(given)
        self._several = is_list or paths != given
        self._contents, self.problems = load(paths, options, skips_empty=len(paths) > 1)
        self.counts = self._contents.store.counts

    @overload
    def records(self, type: Literal["train_iter"]) -> Iterator[schemas.TrainIterStats]: ...
    @overload
    def records(self, type: Literal["train_epoch"]) -> Iterator[schemas.TrainEpochStats]: ...
    @overload
    def records(self, type: Literal["val_iter", "test_iter"]) -> Iterator[schemas.ValIterStats]: ...
    @overload
    def records(self, type: Literal["val_epoch", "test_epoch"]) -> Iterator[schemas.ValEpochStats]: ...
    @overload
    def records(self, type: Literal["loader_iter"]) -> Iterator[schemas.LoaderIterStats]: ...
    @overload
    def records(self, type: Literal["loader_epoch"]) -> Iterator[schemas.LoaderEpochStats]: ...
    @overload
    def records(self, type: Literal["run_start"]) -> Iterator[schemas.RunStart]: ...
    @overload
    def records(self, type: Literal["run_end"]) -> Iterator[schemas.RunEnd]: ...
    @overload
    def records(self, type: Literal["stall"]) -> Iterator[schemas.Stall]: ...
    @overload
    def records(self, type: str | None = None) -> Iterator[Stats]: ...
    def records(self, type: str | None = None) -> Iterator[Stats]:
        """The records of one type, or all, in order. Values out of range are kept as they were written."""
        return map(lenient_record, self._dicts(type))

    def to_pandas(self, type: str | None = None) -> "pandas.DataFrame":
        """A row for each record of one type; or for every record, with a `_type` column."""
        return frames.to_pandas(dict(self._columns(type)))

    def to_polars(self, type: str | None = None) -> "polars.DataFrame":
        """The same table as `to_pandas`, in Polars."""
        return frames.to_polars(dict(self._columns(type)))

    def summary(self) -> Summary:
        """The status and findings, progress, the best epoch, last values, speed, NaNs and restarts."""
        self._refuse_a_crash_without_records()
        return summarise(self._contents, len(self.problems))

    def explain(self) -> Explanation:
        """How each file was read: its `format`, its `problems`, and its `parts`.

        A part is a column or a shape of line, with its `name`, `count` and `example`. `became` has its keys
        by record type. One that wasn't read has a `reason`, and if it is a line, a `pattern` that reads it.
        """
        return explain(self._contents, self.problems)

    def check(self, stale: float | timedelta | None = None) -> Health:
        """The run's `status`, and `findings` such as a divergence or a slowdown.

        After `stale` seconds with no record it is no longer `running`; by default, after far longer than its
        usual gaps. Of a file with several runs, this is about the last.
        """
        self._refuse_a_crash_without_records()
        return self._contents.health(checked_stale(stale))

    def plot(
        self, *keys: str, x: XUnit | None = None, log_y: bool = False, smooth: int | None = None
    ) -> "Figure":
        """A matplotlib figure with a panel for each key; by default the loss and the main metric.

        `x` may be "samples" or "tokens": the running total, which runs with any batch size share.
        `smooth` is the number of train records under each point of the smoothed curve; 0 is none.
        """
        contents = self._contents
        parts = contents.by_run() if len(contents.restarts.run_starts) <= _MAX_COLOURS else contents.by_file()
        parts = parts or [contents]
        paths = [part.files[0].name for part in parts]
        names = find.short_names(paths) if len(set(paths)) > 1 else ["run" * (len(parts) > 1)] * len(parts)
        groups = {name: [part] for name, part in zip(number_duplicates(names), parts, strict=True)}
        return plot(groups, keys, x=x, log_y=log_y, smooth=smooth)

    def __repr__(self) -> str:
        return f"<Log of {', '.join(repr(file.name) for file in self._contents.files)}: {self.counts}>"

    def _repr_html_(self) -> str:
        return (self.summary() if self.counts else self.explain())._repr_html_()

    @classmethod
    def _of(cls, contents: Contents, problems: list[Problem]) -> "Log":
        log = cls.__new__(cls)
        log._several, log._contents, log.problems, log.counts = (
            False,
            contents,
            problems,
            contents.store.counts,
        )
        return log

    def _refuse_a_crash_without_records(self) -> None:
        """That traceback may be any program's, so the file is neither a crashed run nor a healthy one."""
        for file in () if self.counts else self._contents.files:
            if crash := file.crashes.between(0, math.inf):
                raise EmptyLog(
                    display_text(f"{file.name} has no records, so it is no log; it quotes {crash}")
                )

    def _types(self, kind: str | None) -> list[str]:
        if kind is None:
            return list(self.counts)
        if kind not in self.counts:
            raise EmptyLog(f"the log has no {kind!r} records; it has {', '.join(self.counts) or 'none'}")
        return [kind]

    def _dicts(self, kind: str | None) -> Iterator[RecordDict]:
        return self._contents.store.records(self._types(kind))

    def _columns(self, kind: str | None, *, for_csv: bool = False) -> Iterator[tuple[str, Column]]:
        """A CSV file streams its columns, so their size has no limit. It gets some more, to be read back."""
        table, restarts = self._contents.table(*self._types(kind)), self._contents.restarts
        if not for_csv:
            frames.check_size(len(table), len(table.keys))
        if not kind:
            yield "_type", table.kinds
        yield from table.columns()
        yield "attempt", restarts.attempt[table.order]
        if "superseded" not in table:  # Don't overwrite a user's key of that name.
            yield "superseded", restarts.superseded[table.order]
        yield "line", table.lines
        if self._several:
            yield "file", np.array([file.name for file in self._contents.files], object)[table.files]
        if for_csv:
            if kind:
                yield "_type", table.kinds
            yield from table.columns_for_reading_back()
        if unread := [f"{count} of {key!r}" for key, count in table.unread.items() if count]:
            warn(
                f"some values don't fit their column, and are null ({', '.join(unread)}); records() has them"
            )


def checked_paths(name: str, given: Any) -> tuple[list[str], bool]:
    """The paths, and whether they came as a list."""
    is_list = (
        isinstance(given, Iterable) and not isinstance(given, str | bytes) and not hasattr(given, "read")
    )
    paths = list(given) if is_list else [given]
    if not paths:
        raise ValueError(f"{name} is an empty list; if it came from a glob, nothing matched")
    for each in paths:
        if not isinstance(each, str | os.PathLike):
            raise TypeError(f"{name} must be a path or a list of paths, not {each!r}")
    return list(map(os.fsdecode, paths)), is_list


def checked_stale(stale: object) -> float | None:
    seconds = stale.total_seconds() if isinstance(stale, timedelta) else stale
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"stale must be a number of seconds or a timedelta, not {stale!r}")
    if not seconds >= 0:
        raise ValueError(f"stale must be at least 0 seconds, not {stale!r}")
    return seconds


def number_duplicates(names: list[str]) -> list[str]:
    """Append `#1`, `#2` and so on to names that occur more than once."""
    totals, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name}#{seen[name]}" if totals[name] > 1 else name)
    return numbered

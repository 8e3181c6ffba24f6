"""`read_runs`, and the runs that it returns."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from meters._display import Displayed, Grid, display_text
from meters._errors import require, warn
from meters.logs._analysis.groups import GroupBy, checked_group, curve_groups
from meters.logs._analysis.run_entry import RunEntry, run_entry
from meters.logs._analysis.run_table import RunTable, group_table, run_table
from meters.logs._files import find
from meters.logs._files.byte_reader import OnRead
from meters.logs._files.lines import EmptyLog, Problem
from meters.logs._log import Log, Path, XUnit, checked_paths, checked_stale, number_duplicates
from meters.logs._read.options import Pattern, ReadOptions, checked_patterns
from meters.logs._render.plot import plot
from meters.logs._render.report.page import report
from meters.logs._render.text_tables import grid
from meters.logs._search.search import ReadFile, Search, describe_problems
from meters.logs._table.frames import to_pandas, to_polars
from meters.logs._table.table import Column

if TYPE_CHECKING:
    import pandas
    import polars
    from matplotlib.figure import Figure


def read_runs(
    paths: Path | Iterable[Path], pattern: Pattern | None = None, *, stale: float | timedelta | None = None
) -> "Runs":
    """Read many runs, from folders, globs, files or trackers' stores. A folder is searched for any format.

    A file with several runs from the start gives several. One that can't be read is in `problems`, with a
    warning, and stops nothing. `stale` is as for `Log.check`; 0 says that no run is still going. `pattern`
    is as for `read_log`.
    """
    return Runs(paths, stale=stale, pattern=pattern)


class Runs(Displayed, Mapping[str, Log]):
    """Each run's `Log`, under its tracker's name, or what tells its path apart. `read_runs` makes one."""

    problems: list[Problem]
    """The files that couldn't be read, with a `line` of 0, and the unread lines of the others."""

    def __init__(
        self,
        paths: Path | Iterable[Path],
        _on_read: OnRead | None = None,
        *,
        stale: float | timedelta | None = None,
        pattern: Pattern | None = None,
    ) -> None:
        self._stale = checked_stale(stale)
        given = checked_paths("paths", paths)[0]
        found: dict[str, ReadFile] = {}
        self.problems = []
        for each in _read_each(given, ReadOptions(_on_read, checked_patterns(pattern))):
            if isinstance(each, Problem):
                self.problems.append(each)
                warn(display_text(f"{each.file} is left out: {each.reason}"))
            elif (real := os.path.realpath(each.reader.name)) not in found:
                found[real] = each
                if problems := each.reader.problems:
                    self.problems += problems
                    warn(display_text(describe_problems(problems)))
        if not found:
            raise EmptyLog(f"no run could be read from {', '.join(given)}")
        names, logs = [], []
        readers = [each.reader for each in found.values()]
        run_names = find.run_names([each.name for each in readers], [each.run_name for each in readers])
        for name, file in zip(run_names, found.values(), strict=True):
            contents, problems = file.log
            after = 0.0
            for run in contents.by_run():
                before = run.files[0].next_run
                names.append(name)
                logs.append(Log._of(run, [problem for problem in problems if after <= problem.line < before]))
                after = before
        self._logs = dict(zip(number_duplicates(names), logs, strict=True))

    def __getitem__(self, name: str) -> Log:
        return self._logs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._logs)

    def __len__(self) -> int:
        return len(self._logs)

    def table(self, group: GroupBy | None = None) -> "pandas.DataFrame":
        """A row for each run: its status, progress, best and speed, the settings that differ, and its place.

        `group` is a setting, a list of them, or a function of the run's name. Then there is a row for each of
        its values, with the mean and the standard deviation of the finished runs' bests, and a `verdict`.
        Only bests with the same key, val set, scale and direction are compared.
        """
        table, library = self._table(group), require("pandas", "notebook")
        columns = {key: [row[key] for row in table.rows] for key in table.rows[0]}
        frame: pandas.DataFrame = library.DataFrame(
            {key: library.Series(cells, dtype=table.dtypes.get(key)) for key, cells in columns.items()}
        )
        return frame

    def to_pandas(self, type: str | None = None) -> "pandas.DataFrame":
        """Every run's rows of one type, or of all, with a `run` column."""
        frames = [to_pandas(columns) for columns in self._tables(type)]
        joined: pandas.DataFrame = require("pandas", "notebook").concat(frames, ignore_index=True)
        return joined

    def to_polars(self, type: str | None = None) -> "polars.DataFrame":
        """The same table as `to_pandas`, in Polars."""
        frames = [to_polars(columns) for columns in self._tables(type)]
        joined: polars.DataFrame = require("polars", "notebook").concat(frames, how="diagonal_relaxed")
        return joined

    def plot(
        self,
        *keys: str,
        group: GroupBy | None = None,
        x: XUnit | None = None,
        log_y: bool = False,
        smooth: int | None = None,
    ) -> "Figure":
        """Each run's curves, as `Log.plot` draws them; or each group's mean, with a band of one deviation."""
        if group is None:
            return plot(
                {name: [log._contents] for name, log in self.items()}, keys, x=x, log_y=log_y, smooth=smooth
            )
        groups = {
            label: [self[name]._contents for name in names]
            for label, names in curve_groups(self._entries, checked_group(group)).items()
        }
        if not any(groups.values()):
            raise ValueError("no run has finished, so no group has a mean; if all have, pass stale=0")
        return plot(groups, keys, x=x, log_y=log_y, smooth=smooth, with_bands=True)

    @cached_property
    def _entries(self) -> list[RunEntry]:
        return [run_entry(name, log._contents, self._stale) for name, log in self.items()]

    def _table(self, group: GroupBy | None = None) -> RunTable:
        return run_table(self._entries) if group is None else group_table(self._entries, checked_group(group))

    def _report(self, group: Sequence[str] | None = None) -> str:
        runs = [log._contents for log in self.values()]
        return report(runs, self._entries, self.problems, self._stale, group)

    def _grids(self) -> list[Grid]:
        return [grid(self._table().shown)]

    def _tables(self, kind: str | None) -> Iterator[dict[str, Column]]:
        having = {name: log for name, log in self.items() if kind is None or kind in log.counts}
        if not having:
            kinds = dict.fromkeys(kind for log in self.values() for kind in log.counts)
            raise EmptyLog(f"no run has {kind!r} records; they have {', '.join(kinds)}")
        for name, log in having.items():
            columns = {"run_" if key == "run" else key: column for key, column in log._columns(kind)}
            yield {"run": np.full(len(columns["line"]), name, object)} | columns


def _read_each(given: list[str], options: ReadOptions) -> Iterator[ReadFile | Problem]:
    paths = []
    for pattern in given:
        try:
            paths += find.expand_globs([pattern])
        except FileNotFoundError:
            yield Problem(0, "no file matches this pattern", pattern)
    search = Search(options)
    for path in find.without_links(paths):
        yield from search.runs_at(path)

"""A loaded log: its records and files, and the cached results that the summary and the plots share."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

from meters._health.monitor import Health, Monitor
from meters.logs._analysis.best import BestEpoch, find_bests, val_table
from meters.logs._analysis.restarts import Restarts, find_restarts
from meters.logs._decode.part import Part
from meters.logs._files.crashes import Crashes
from meters.logs._files.lines import Problem
from meters.logs._table.store import RecordStore
from meters.logs._table.table import Table
from meters.schemas._base import flat_config


class FileInfo(NamedTuple):
    name: str
    format: str | None
    has_typed_records: bool  # Records name their type, so a val record's step may be the val meter's own.
    modified: float | None
    crashes: Crashes
    next_run: float = math.inf  # If this is one run of a file: the line where the next run begins.
    parts: Sequence[Part] = ()  # What became of its columns or line shapes.


class Contents:
    """What a `Log` holds."""

    def __init__(self, store: RecordStore, files: Sequence[FileInfo]) -> None:
        self.store, self.files = store, files
        self._monitors: dict[bool, Monitor] = {}  # By `status_only`.

    def __getstate__(self) -> dict[str, Any]:
        """Caches aren't pickled, so that a stored log doesn't depend on the classes in them."""
        return {"store": self.store, "files": self.files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Contents.__init__(self, state["store"], state["files"])

    @cached_property
    def restarts(self) -> Restarts:
        return find_restarts(self.store)

    @cached_property
    def bests(self) -> list[BestEpoch]:
        """One for each val set. `row` indexes `val_table`."""
        val = val_table(self.store)
        return find_bests(val, self.restarts.current[val.order])

    def table(self, *kinds: str) -> Table:
        """A table of these record types, or of all."""
        return Table(self.store, kinds or list(self.store.counts))

    def by_run(self) -> list["Contents"]:
        return self._split(self.restarts.run_starts)

    def by_file(self) -> list["Contents"]:
        """One for each file that has records."""
        every = self.table()
        return self._split([0, *every.order[1:][every.files[1:] != every.files[:-1]].tolist()])

    @cached_property
    def config(self) -> dict[str, Any]:
        """The last run's settings, with nested keys joined by `/`."""
        starts = self.table("run_start")
        configs = compress(starts.objects("config"), self.restarts.in_last_run[starts.order])
        return {
            key: x for config in configs if isinstance(config, dict) for key, x in flat_config(config, "/")
        }

    def health(self, stale: float | None = None, *, status_only: bool = False) -> Health:
        """The last run's status and findings. `status_only` skips the speed and memory rules."""
        every = self.table()
        monitor = self._monitors.get(False) or self._monitors.get(status_only)
        if monitor is None:
            monitor = self._monitors[status_only] = self._feed(Monitor(status_only=status_only), every)
        file = self.files[every.files[-1] if len(every) else -1]
        crash = file.crashes.between(int(every.lines[-1]) if len(every) else 0, file.next_run)
        return monitor.health(file.modified if file.next_run == math.inf else -math.inf, stale, crash)

    def _feed(self, monitor: Monitor, every: Table) -> Monitor:
        nulls = set(every.with_nulls)
        records = self.store.records(list(self.store.counts), lambda key: key in nulls or monitor.reads(key))
        for record in compress(records, self.restarts.in_last_run[every.order].tolist()):
            monitor.add(record)
        return monitor

    def _split(self, starts: list[int]) -> list["Contents"]:
        if len(starts) == 1 and len(self.files) == 1:
            return [self]
        every = self.table()
        rows = every.order.searchsorted(starts).tolist() if len(every) else []
        parts = []
        for store, row, following in zip(self.store.split(starts), rows, [*rows[1:], None], strict=False):
            file = self.files[every.files[row]]
            if following is not None and every.files[following] == every.files[row]:
                file = file._replace(next_run=int(every.lines[following]))
            parts.append(Contents(store, [file]))
        return parts


class LoadedLog(NamedTuple):
    contents: Contents
    problems: list[Problem]

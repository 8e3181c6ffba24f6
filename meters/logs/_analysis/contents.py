"""A loaded log: its records and files, and the cached results that the summary and the plots share."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

from meters._health.finding import ActiveFinding
from meters._health.outcome import Health, OutcomeRules
from meters._health.resources.rules import ResourceRules
from meters.logs._analysis.best import BestEpoch, find_bests
from meters.logs._analysis.judge import judge
from meters.logs._analysis.page_batch import PageBatch, WantedKeys
from meters.logs._analysis.restarts import Restarts, find_restarts, stated_restarts
from meters.logs._decode.part import Part
from meters.logs._files.crashes import Crashes
from meters.logs._files.lines import Problem
from meters.logs._table.pages import Pages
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
        self._wanted_keys = WantedKeys()

    def __getstate__(self) -> dict[str, Any]:
        """Caches aren't pickled, so that a stored log doesn't depend on the classes in them."""
        return {"store": self.store, "files": self.files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Contents.__init__(self, state["store"], state["files"])

    @cached_property
    def restarts(self) -> Restarts:
        starts: dict[int, int] = {}
        for page in self._pages.groups:
            starts.setdefault(page[0].file, min(group.order.item(0) for group in page))
        files = [find_restarts(file, start, partial(self._batches, file)) for file, start in starts.items()]
        if "_attempt" in self.store.keys:
            table = self.table()
            files = [stated_restarts(file, table) for file in files]
        return Restarts(files, self.store.size)

    @cached_property
    def bests(self) -> list[BestEpoch]:
        """One for each val set. `row` indexes `val_table`."""
        val = self.val_table()
        return find_bests(val, self.restarts.current[val.order])

    def table(self, *kinds: str) -> Table:
        """A table of these record types, or of all."""
        return Table(self.store, kinds or list(self.store.counts), self._pages)

    def val_table(self) -> Table:
        """The val epochs; or if there are none, the test epochs, since pycls calls validation `test`."""
        return self.table("val_epoch" if "val_epoch" in self.store.counts else "test_epoch")

    def by_run(self) -> list["Contents"]:
        return self._split(self.restarts.run_starts)

    def by_file(self) -> list["Contents"]:
        """One for each file that has records."""
        return self._split([0, *(file.start for file in self.restarts.files[1:])])

    @cached_property
    def config(self) -> dict[str, Any]:
        """The last run's settings, with nested keys joined by `/`."""
        starts = self.table("run_start")
        configs = compress(starts.objects("config"), self.restarts.in_last_run[starts.order])
        return {
            key: x for config in configs if isinstance(config, dict) for key, x in flat_config(config, "/")
        }

    def health(self, stale: float | None = None, *, status_only: bool = False) -> Health:
        """The last run's status and findings. `status_only` leaves out the rules for speed and memory."""
        last = max(self.store.blocks, key=lambda block: block.order[-1], default=None)
        file = self.files[last.file if last else -1]
        crash = file.crashes.between(int(last.lines[-1]) if last else 0, file.next_run)
        modified = file.modified if file.next_run == math.inf else -math.inf
        return self._outcome.health([] if status_only else self._resource_findings, modified, stale, crash)

    @cached_property
    def _pages(self) -> Pages:
        return Pages(self.store)

    @cached_property
    def _outcome(self) -> OutcomeRules:
        return judge(OutcomeRules(), self.restarts.files, self._batches)

    @cached_property
    def _resource_findings(self) -> list[ActiveFinding]:
        return judge(ResourceRules(), self.restarts.files, self._batches).current()

    def _batches(self, file: int, start: int = 0) -> Iterator[PageBatch]:
        """Those of the file that have a record from `start` on."""
        for page in self._pages.groups:
            if page[0].file == file and any(group.order.item(-1) >= start for group in page):
                yield PageBatch(page, self._wanted_keys)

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

"""Follows one growing log. Each poll reads only what is new."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from meters._health.finding import Finding, Position
from meters._health.monitor import Monitor
from meters._health.restarts.rule import Hindsight
from meters.logs._analysis.page_batch import PageBatch, WantedKeys
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._read.reader import LogReader
from meters.logs._table.pages import PAGE_SIZE, Pages
from meters.logs._table.store import RecordStore

_MAX_LOSSES = 2000  # The latest losses are kept for the sparkline.
_MAX_CELLS = 2**20  # Values that are read before they are judged. A backlog needs no more memory than this.


class RunView(NamedTuple):
    """What `meters watch` shows for one run."""

    status: str  # A run's status, or "waiting".
    findings: Sequence[Finding] = ()
    note: str = ""
    position: Position = Position()
    eta: float | None = None
    step_time: float | None = None
    age: float | None = None
    losses: Sequence[float] = ()


class LogFollower:
    """Follows one log, and feeds its new records to the health rules."""

    _reader: LogReader
    _line: int  # Of the last record.
    _records: int
    _followed: tuple[str, str] | None  # The type of record and the key of the losses that are kept.

    def __init__(self, path: str, options: ReadOptions = DEFAULT_OPTIONS) -> None:
        self._path, self._options = path, options
        self._start()

    @property
    def reader(self) -> LogReader:
        """It is a new one whenever the file has to be read again."""
        return self._reader

    def poll(self, stale: float | None) -> RunView:
        try:
            self._read()
        except FileNotFoundError:
            self._start()
            return RunView("waiting", note="the file doesn't exist yet")
        except (OSError, ImportError) as error:
            self._start()
            return RunView("waiting", note=getattr(error, "strerror", None) or str(error))
        reader, monitor = self._reader, self._monitor
        if not self._line:  # A traceback alone doesn't make a file a log.
            return RunView("waiting", note="it holds no records yet")
        crash = reader.crashes.between(self._line, math.inf)
        status, findings = monitor.health(reader.modified, stale, crash)
        unread = f"{len(problems)} line(s) could not be read" if (problems := reader.problems) else ""
        eta = monitor.outcome.progress.eta if status == "running" else None
        age = monitor.outcome.age(reader.modified)
        return RunView(
            status,
            findings,
            unread,
            monitor.outcome.progress.position,
            eta,
            monitor.resources.step_time,
            age,
            list(self._losses),
        )

    def _read(self) -> None:
        if self._reader.must_reopen():
            self._start()
        store, cells = RecordStore(), 0
        for chunk in self._reader.read(final=False):
            store.add(0, chunk, self._reader.add_problem)
            cells += sum(len(block.order) * len(block.columns) for block in chunk.blocks)
            if store.size >= PAGE_SIZE or cells >= _MAX_CELLS:
                self._judge(store)
                store, cells = RecordStore(), 0
        self._judge(store)
        if self._reader.needs_reread:
            self._read()
        elif self._monitor.restarts.is_revised():  # The rules can't go back, so they start again.
            self._start(self._monitor.restarts.hindsight())
            self._read()

    def _judge(self, store: RecordStore) -> None:
        self._line = max([self._line, *(int(block.lines.max()) for block in store.blocks)])
        for page in Pages(store).groups:
            batch = PageBatch(page, self._wanted_keys, self._records)
            restarts = self._monitor.add_batch(batch)
            if restarts:
                self._losses.clear()
            self._keep_losses(batch, restarts[-1].first_train if restarts else 0)
        self._records += store.size

    def _keep_losses(self, batch: PageBatch, first: int) -> None:
        """Those that the rules follow, from the record with that number on."""
        main, kind = self._monitor.outcome.losses.main, self._monitor.outcome.losses.kind
        if main is None or kind is None:
            return
        if self._followed != (kind, main.key):
            self._losses.clear()
            self._followed = kind, main.key
        is_shown = batch.of_type(kind) & batch.has(main.key) & self._monitor.restarts.ranks.followed_in(batch)
        self._losses.extend(
            batch.numbers(main.key)[is_shown & (batch.index >= first)][-_MAX_LOSSES:].tolist()
        )

    def _start(self, hindsight: Hindsight | None = None) -> None:
        self._reader, self._monitor = LogReader(self._path, self._options), Monitor(hindsight)
        self._line = self._records = 0
        self._wanted_keys = WantedKeys()
        self._losses: deque[float] = deque(maxlen=_MAX_LOSSES)
        self._followed = None

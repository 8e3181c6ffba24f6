"""Follows one growing log. Each poll reads only what is new."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from meters._health.finding import Finding, Position, finite_number
from meters._health.monitor import Monitor
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._read.reader import LogReader
from meters.logs._table.store import RecordStore

_MAX_LOSSES = 2000  # The latest losses are kept for the sparkline.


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

    _line: int  # Of the last record.

    def __init__(self, path: str, options: ReadOptions = DEFAULT_OPTIONS) -> None:
        self._path, self._options = path, options
        self._start()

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
        crash = reader.crashes.between(self._line, math.inf)
        if not self._line and not crash:
            return RunView("waiting", note="it holds no records yet")
        status, findings = monitor.health(reader.modified, stale, crash)
        unread = f"{len(problems)} line(s) could not be read" if (problems := reader.problems) else ""
        eta = monitor.progress.eta if status == "running" else None
        age = monitor.age(reader.modified)
        return RunView(
            status,
            findings,
            unread,
            monitor.progress.position,
            eta,
            monitor.speed.step_time,
            age,
            list(self._losses),
        )

    def _read(self) -> None:
        if self._reader.must_reopen():
            self._start()
        for chunk in self._reader.read(final=False):
            store = RecordStore()
            store.add(0, chunk, self._reader.add_problem)
            self._line = max([self._line, *(int(block.lines.max()) for block in store.blocks)])
            for record in store.records(list(store.counts)):
                before = self._monitor.progress.position
                self._monitor.add(record)
                if self._monitor.progress.position.is_before(before):
                    self._losses.clear()
                if (key := self._monitor.loss_in(record)) is not None:
                    loss = finite_number(record[key])
                    self._losses.append(math.nan if loss is None else loss)
        if self._reader.needs_reread:
            self._read()

    def _start(self) -> None:
        self._reader, self._monitor, self._line = LogReader(self._path, self._options), Monitor(), 0
        self._losses: deque[float] = deque(maxlen=_MAX_LOSSES)

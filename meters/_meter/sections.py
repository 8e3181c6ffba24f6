"""Named parts of an iteration."""

from typing import Any

from meters._errors import label_text
from meters._meter import timing
from meters._meter.timing import Timer
from meters._runtime.devices import recorded_event
from meters.schemas._patterns import is_percent

_EVENT_LIMIT = 4096  # Pairs of events that may wait for a log point.


class Sections:
    """An epoch's seconds in each section."""

    def __init__(self, timer: Timer) -> None:
        self.timer = timer
        self.by_name: dict[str, Section] = {}
        self.seconds: dict[str, float] = {}
        self.pending: list[tuple[str, Any, Any, float]] = []  # Key, two device events, and seconds paused.

    def reset(self) -> None:
        self.seconds, self.pending = {}, []

    def add(self, name: str) -> "Section":
        key = f"dt_{label_text('name', name)}"
        if name in ("data", "net") or is_percent(key):
            raise ValueError(f"the section name {name!r} is taken: {key} means something else")
        self.by_name[name] = Section(self, key)
        return self.by_name[name]

    def drain(self) -> None:
        """Read the events, which waits for the device to reach them."""
        while self.pending:
            key, start, end, paused = self.pending[-1]
            end.synchronize()
            self.seconds[key] = self.seconds.get(key, 0.0) + max(start.elapsed_time(end) / 1000 - paused, 0.0)
            self.pending.pop()


class Section:
    __slots__ = ("_began", "_depth", "_event", "_key", "_paused", "_sections")

    def __init__(self, sections: Sections, key: str) -> None:
        self._sections, self._key, self._depth = sections, key, 0

    def __enter__(self) -> None:
        if not self._depth:  # Inside itself, a section counts once.
            # The host's clock would charge queued work to whichever section happens to wait for it.
            self._event = recorded_event()
            self._paused = self._sections.timer.paused_seconds
            self._began = timing.clock()
        self._depth += 1

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        sections, key = self._sections, self._key
        paused = sections.timer.paused_seconds - self._paused
        if self._event is None or (end := recorded_event()) is None:
            sections.seconds[key] = sections.seconds.get(key, 0.0) + (timing.clock() - self._began - paused)
            return
        if len(sections.pending) >= _EVENT_LIMIT:
            sections.drain()
        sections.pending.append((key, self._event, end, paused))
        self._event = None

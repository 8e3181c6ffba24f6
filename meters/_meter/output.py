"""A meter's sinks, and the record on its way to them."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from meters.schemas._base import Wire, in_order
from meters.schemas._records import MODEL_OF_TYPE, Stats
from meters.sinks._json_lines import JsonLines
from meters.sinks._stdout import print_json

Sink: TypeAlias = str | os.PathLike[str] | Callable[[Any], object]
Sinks: TypeAlias = Sink | Sequence[Sink] | None


def as_record(wire: Wire) -> Any:
    return in_order(MODEL_OF_TYPE[wire["_type"]].model_validate(wire), wire)


class Output:
    def __init__(self, sinks: Sinks, *, writes: bool = True) -> None:
        if sinks is None:
            sinks = print_json
        self._given = list(sinks) if isinstance(sinks, list | tuple) and not callable(sinks) else [sinks]
        for sink in self._given:
            if isinstance(sink, type):
                raise TypeError(
                    f"sinks holds the class {sink.__name__}; pass an instance: {sink.__name__}(...)"
                )
            if not callable(sink) and not isinstance(sink, str | os.PathLike):
                raise TypeError(f"sinks must be a path, a callable or a list of them, not {sink!r}")
        self._sinks: list[Any] = []
        self._made: list[JsonLines] = []
        self._record: tuple[Wire, Stats] | None = None
        # The latest record, and how many sinks have had it. A meter sets both, then calls `deliver`.
        self.wire: Wire | None = None
        self.delivered = 0
        self.open(writes)

    def open(self, writes: bool) -> None:
        """Only a rank that writes opens files."""
        if not writes:
            self._sinks = []
        elif not self._sinks:
            self._sinks = [sink if callable(sink) else JsonLines(sink) for sink in self._given]  # type: ignore[arg-type]
            self._made = [
                sink for sink, given in zip(self._sinks, self._given, strict=True) if sink is not given
            ]

    def record(self) -> Any:
        """The latest record. It is made only when someone asks, as a file needs none."""
        if self.wire is None:
            return None
        if self._record is None or self._record[0] is not self.wire:
            self._record = self.wire, as_record(self.wire)
        return self._record[1]

    def deliver(self) -> None:
        """Give the latest record to the sinks that haven't had it. One that raises stops no other."""
        while self.wire is not None and self.delivered < len(self._sinks):
            sink = self._sinks[self.delivered]
            if type(sink) is JsonLines:
                sink._write(self.wire)
                self.delivered += 1
                continue
            record = self.record()
            try:
                self.delivered += 1
                sink(record)
            except BaseException:
                self.deliver()
                raise

    def close(self) -> None:
        for sink in self._made:
            sink.close()

"""The speed of a data loader, measured without a model."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from meters._display import Displayed, Grid, display_text, seconds
from meters._errors import warn, whole_number
from meters._meter.loop.track import length_of
from meters._meter.records.dispatch import SinkDispatcher
from meters._meter.settings import Sinks, checked_sinks
from meters._meter.timing import timer
from meters._progress import progress
from meters._runtime import machine
from meters.profiling._nested import arrays_in
from meters.schemas._base import RecordDict
from meters.schemas._fields import FORMAT_VERSION, write_memory, write_progress


@dataclass(frozen=True, repr=False)
class LoaderTimes(Displayed):
    """Seconds spent waiting for the loader. An epoch includes its first batch, and a period doesn't."""

    epoch_time_mean: float
    epoch_time_std: float
    period_time_mean: float
    period_time_std: float
    first_batch_time: float
    samples_per_sec: float | None  # Over whole epochs. None if the batches don't show their size.

    def _grids(self) -> list[Grid]:
        rows = [
            ("epoch", f"{seconds(self.epoch_time_mean)} +- {seconds(self.epoch_time_std)}"),
            ("period", f"{seconds(self.period_time_mean)} +- {seconds(self.period_time_std)}"),
            ("first batch", seconds(self.first_batch_time)),
            ("samples/s", display_text(self.samples_per_sec)),
        ]
        return [Grid(rows)]


@dataclass
class _Span:
    """Totals over consecutive batches: one log period, or one epoch."""

    batches: int = 0
    samples: int | None = 0
    seconds: float = 0.0
    first_wait: float | None = None  # The wait for the epoch's first batch, if that is in the span.

    def add(self, wait: float, size: int | None, is_first: bool) -> None:
        self.batches += 1
        self.samples = None if size is None or self.samples is None else self.samples + size
        self.seconds += wait
        self.first_wait = wait if is_first else self.first_wait

    @property
    def seconds_per_batch(self) -> float | None:
        """Leaves out the epoch's first batch, whose wait includes starting the workers."""
        batches = self.batches - (self.first_wait is not None)
        return max(self.seconds - (self.first_wait or 0), 0) / batches if batches else None


@dataclass
class _LoaderBenchmark:
    output: SinkDispatcher
    epochs: int
    log_period: int
    length: int | None
    step: int = 0
    periods: list[_Span] = field(default_factory=list)

    def time_epoch(self, loader: Iterable[Any], epoch: int, advance: Callable[[int], None]) -> _Span:
        whole_epoch, period, asked_at = _Span(), _Span(), timer.clock()
        for batch in loader:
            wait = timer.clock() - asked_at
            size = _batch_size_from_loader(loader, whole_epoch.batches) or _batch_size_from_contents(batch)
            del batch
            for span in (period, whole_epoch):
                span.add(wait, size, is_first=not whole_epoch.batches)
            self.step += 1
            if period.batches == self.log_period:
                position = write_progress(whole_epoch.batches, self.length)
                self._emit("loader_iter", epoch, period, {"iter": position})
                self.periods.append(period)
                period = _Span()
            advance(1)
            asked_at = timer.clock()
        if whole_epoch.batches:
            self._emit("loader_epoch", epoch, whole_epoch, {"_env": machine.environment()})
        return whole_epoch

    def _emit(self, kind: str, epoch: int, span: _Span, extra_keys: RecordDict) -> None:
        record: RecordDict = {
            "_type": kind,
            "_v": FORMAT_VERSION,
            "epoch": write_progress(epoch + 1, self.epochs),
            "step": self.step,
            "timestamp": time.time(),
            "batches": span.batches,
            "duration": span.seconds,
            "dt": span.seconds_per_batch,
        }
        if span.first_wait is not None:
            record["first_batch_time"] = span.first_wait
        if span.samples is not None:
            record["samples"], record["samples_per_sec"] = span.samples, _samples_per_sec([span])
        memory = machine.memory()
        record["RAM"], record["ram_process"] = write_memory((0, 0), memory.ram)[2], memory.process
        self.output.enqueue(record | extra_keys)
        self.output.deliver()


def benchmark_loader(
    loader: Iterable[Any], *, epochs: int = 3, log_period: int = 10, sinks: Sinks = None
) -> LoaderTimes:
    """Draw every batch of any iterable `epochs` times, with no model, and time the waits.

    It emits a `loader_iter` record every `log_period` batches and a `loader_epoch` record for each epoch, to
    `sinks` as a meter does. A terminal also shows a progress bar.

    The result prints as a table. It has `epoch_time_mean`, `epoch_time_std`, `period_time_mean`,
    `period_time_std` and `first_batch_time`, in seconds, and `samples_per_sec`.
    """
    epochs, log_period = whole_number("epochs", epochs, 1), whole_number("log_period", log_period, 1)
    length = length_of(loader, "loader")
    run, spans = _LoaderBenchmark(SinkDispatcher(checked_sinks(sinks)), epochs, log_period, length), []
    try:
        with progress("batches", length and length * epochs) as advance:
            for epoch in range(epochs):
                if not (span := run.time_epoch(loader, epoch, advance)).batches:
                    break
                spans.append(span)
    finally:
        run.output.close()
    if not spans:
        raise ValueError("loader gave no batches; pass an iterable with at least one")
    if len(spans) < epochs:
        warn(
            f"loader was exhausted after {len(spans)} of {epochs} epochs; "
            "pass an iterable that can start again, such as a DataLoader, instead of an iterator"
        )

    # If the loader is shorter than a period, use its epochs; if it has one batch, use that batch.
    batch_times = (
        _seconds_per_batch(run.periods) or _seconds_per_batch(spans) or [span.seconds for span in spans]
    )
    periods = [batch_time * log_period for batch_time in batch_times]
    totals = [span.seconds for span in spans]
    first = fmean(span.first_wait or 0 for span in spans)
    return LoaderTimes(
        fmean(totals), pstdev(totals), fmean(periods), pstdev(periods), first, _samples_per_sec(spans)
    )


def _seconds_per_batch(spans: list[_Span]) -> list[float]:
    return [batch_time for span in spans if (batch_time := span.seconds_per_batch) is not None]


def _samples_per_sec(spans: list[_Span]) -> float | None:
    total = sum(span.seconds for span in spans)
    if not total or any(span.samples is None for span in spans):
        return None
    return sum(span.samples or 0 for span in spans) / total


def _batch_size_from_loader(loader: Any, index: int) -> int | None:
    """The size of a DataLoader's batch `index`. Tried first: a collated batch may have no batch axis."""
    size = getattr(loader, "batch_size", None)
    sampler = getattr(loader, "sampler", None)
    if type(size) is int and isinstance(sampler, Sized):
        return max(min(size, len(sampler) - index * size), 0)
    return None


def _batch_size_from_contents(batch: Any) -> int | None:
    """The length of the batch's first array, or of a plain list."""
    kinds = (np.ndarray, sys.modules["torch"].Tensor) if "torch" in sys.modules else np.ndarray
    first = next((array for array in arrays_in(batch, kinds) if array.ndim), None)
    if first is not None:
        return len(first)
    while isinstance(batch, Mapping | list | tuple) and batch:
        inner = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
        if not isinstance(inner, list | tuple):
            return None if isinstance(batch, Mapping) else len(batch)
        batch = inner
    return None

"""What TrainMeter and ValMeter share: the life of an iteration and of an epoch."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, TypeVar

from meters._errors import whole_number
from meters._meter import checkpoint, timing
from meters._meter.loaders import PaddedBatch
from meters._meter.output import as_record
from meters._meter.recorder import Recorder
from meters._meter.shortcut import add_usual
from meters._meter.tracking import SizedTracked, Tracked, length_of
from meters._meter.update import UpdateReader
from meters.schemas._records import Stats

T = TypeVar("T")
IterStats = TypeVar("IterStats", bound=Stats)
EpochStats = TypeVar("EpochStats", bound=Stats)


class Meter(Generic[IterStats, EpochStats]):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._reader = UpdateReader(recorder.settings.metrics, recorder.keys)
        self._loop: object = None  # Stands for the `track` loop that is running.

    def track(
        self, batches: Iterable[T], cur_epoch: int | None = None, *, start: int = 0, accum_steps: int = 1
    ) -> Tracked[T]:
        """Yield the batches, time them, and end an iteration after every `accum_steps` and after the last.

        `start` is the number of batches done before a resume; nothing is skipped. The result has `len()` when
        `batches` has. The epoch stays open until `log_epoch_stats`.
        """
        if cur_epoch is not None:
            cur_epoch = whole_number("cur_epoch", cur_epoch, 0)
        start, accum_steps = whole_number("start", start, 0), whole_number("accum_steps", accum_steps, 1)
        length = length_of(batches)
        loop = partial(self._track, batches, length, cur_epoch, start, accum_steps)
        return Tracked(loop) if length is None else SizedTracked(loop, length)

    def iter_tic(self) -> None:
        """Mark the start of an iteration, before its batch is drawn."""
        self._recorder.timer.tic(fed=self._recorder.position.fed)

    def data_toc(self) -> None:
        """Mark the arrival of the batch."""
        self._recorder.timer.data_toc()

    def iter_toc(self) -> None:
        """Mark the end of the iteration's work, before or after `update_stats`."""
        self._recorder.timer.toc()

    def log_iter_stats(self, cur_epoch: int, cur_iter: int) -> IterStats | None:
        """End the iteration; both numbers count from 0. At a log point, emit the record and return it."""
        recorder = self._recorder
        if type(cur_epoch) is not int or type(cur_iter) is not int or not 0 <= cur_epoch | cur_iter < 2**29:
            cur_epoch = self._epoch(cur_epoch)
            cur_iter = whole_number("cur_iter", cur_iter, 0)
        position = recorder.position
        if cur_epoch != position.epoch or position.first_epoch is None:
            if position.first_epoch is not None:
                recorder.timer.distrust_start()
            position.enter(cur_epoch)
        return recorder.output.record() if recorder.end_iteration(cur_iter) else None

    @property
    def last(self) -> IterStats | EpochStats | None:
        """The latest record emitted, on every rank."""
        record: IterStats | EpochStats | None = self._recorder.output.record()
        return record

    def peek(self) -> EpochStats:
        """This rank's epoch record so far. Nothing is emitted, reset or communicated."""
        record: EpochStats = as_record(self._recorder.peek())
        return record

    def paused(self) -> AbstractContextManager[None]:
        """Work inside an iteration that isn't training. It counts in `eta` and `elapsed`, not in `dt`."""
        return self._recorder.timer.paused()

    def section(self, name: str) -> AbstractContextManager[None]:
        """A part of the iteration, whose mean time appears as `dt_<name>`. Sections nest and repeat."""
        sections = self._recorder.sections
        return sections.by_name.get(name) or sections.add(name)

    def reset(self) -> None:
        """Drop the epoch so far. Bests and the step count stay."""
        self._recorder.reset()
        self._reader.reset()

    def state_dict(self) -> dict[str, Any]:
        """Plain data for a checkpoint, which `torch.load(weights_only=True)` and JSON both take."""
        return checkpoint.save(self._recorder, self._reader)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint. Mid-epoch sums load only on the rank that saved them."""
        checkpoint.load(state, self._recorder, self._reader)

    def close(self) -> None:
        """Close the sinks that the meter made. Optional: no record waits for it."""
        self._recorder.catch_up()
        self._recorder.output.close()

    def _epoch(self, cur_epoch: int | None) -> int:
        if cur_epoch is None:
            return self._recorder.position.current_epoch
        return whole_number("cur_epoch", cur_epoch, 0)

    def _look_at_loader(self, batches: object, start: int) -> None:
        """Only validation drops padding: in training, a repeated sample is trained on."""

    def _track(
        self, batches: Iterable[T], length: int | None, cur_epoch: int | None, start: int, accum_steps: int
    ) -> Iterator[T]:
        recorder, reader, clock = self._recorder, self._reader, timing.clock
        epoch = self._epoch(cur_epoch)
        epoch_iters = None if length is None else -((start + length) // -accum_steps)
        recorder.enter_loop(epoch, epoch_iters, start, accum_steps)
        self._look_at_loader(batches, start)
        self._loop = loop = object()
        reader.padded = None
        done = start
        recorder.timer.tic()
        asked = clock()
        try:
            for batch in batches:
                recorder.timer.times.open_data += clock() - asked
                if recorder.position.first_epoch is None:
                    recorder.position.enter(epoch)  # The epoch was ended or reset inside the loop.
                recorder.position.open = done // accum_steps
                if done == reader.loaded.padded_at:
                    reader.padded = PaddedBatch(reader.loaded.padded_size)
                yield batch
                if reader.padded is not None:
                    reader.padded.warn_if_missed()
                    reader.padded = None
                del batch  # Or two would be alive while the next one loads.
                done += 1
                # The loop's body may have ended the iteration, or the epoch, itself.
                if done % accum_steps == 0 and recorder.position.open is not None:
                    recorder.end_iteration(recorder.position.open)
                if not recorder.timer.in_epoch:
                    recorder.timer.tic()
                asked = clock()
            if recorder.position.open is not None:
                recorder.end_iteration(recorder.position.open)
            recorder.timer.after_loop = True
        finally:
            # After a `break`, what follows the loop is not part of the iteration that it left open.
            if self._loop is loop:
                reader.padded = None
                if recorder.position.open is not None:
                    recorder.timer.toc()

    def _update(self, *arguments: Any) -> None:
        """Takes the arguments of `UpdateReader.read`."""
        loss, extra, lr, grad_norm, preds, labels, ids, top1, top5, size, weight, counts, valid = arguments
        recorder, reader = self._recorder, self._reader
        usual = None is ids is extra is counts is weight is valid is reader.padded
        if not (usual and add_usual(recorder.totals, loss, lr, grad_norm, preds, labels, top1, top5, size)):
            update, claims = reader.read(*arguments)
            recorder.totals.add(update)
            reader.accept(update, claims)
        recorder.position.fed_at = recorder.position.step
        if not recorder.timer.in_epoch:
            recorder.timer.begin_epoch()

    def _log_epoch(
        self, cur_epoch: int | None, extra: Mapping[str, Any] | None, step: int | None
    ) -> EpochStats:
        self._recorder.end_epoch(self._epoch(cur_epoch), extra, step)
        self._reader.reset()
        record: EpochStats = self._recorder.output.record()
        return record

"""`TrainMeter` and `ValMeter`: the public methods and their docstrings. `engine.py` does the work."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Generic, Literal, TypeVar

from meters._errors import whole_number
from meters._meter.callback_api import CallbackApi
from meters._meter.checkpoint.layout import gathered_state, own_state
from meters._meter.checkpoint.loading import read_state
from meters._meter.engine import Engine
from meters._meter.loop.track import BatchCounter, SizedTracked, Tracked, length_of, resumes_itself
from meters._meter.settings import Derived, Means, Metrics, Settings, Sinks
from meters.schemas import TrainEpochStats, TrainIterStats, ValEpochStats, ValIterStats
from meters.schemas._records import Stats

T = TypeVar("T")
Self = TypeVar("Self", bound="Meter[Any, Any]")
IterStats = TypeVar("IterStats", bound=Stats)
EpochStats = TypeVar("EpochStats", bound=Stats)


class Meter(Generic[IterStats, EpochStats]):
    """What the two meters share."""

    __slots__ = ("_engine", "_train")  # So `__dict__` holds only what a subclass or its user adds.

    def __init__(self, settings: Settings, train: "TrainMeter | None" = None) -> None:
        self._train = train
        self._engine: Engine = Engine(settings, None if train is None else train._engine, self)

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
        total = length if length is None or (start and resumes_itself(batches)) else start + length

        def begin() -> BatchCounter:  # It holds the meter, whose watchdog ends when the meter is dropped.
            return self._engine.begin_batches(batches, cur_epoch, total, start, accum_steps)

        return (Tracked if length is None else SizedTracked)(begin, batches, self._engine.training_paused)

    def iter_tic(self) -> None:
        """Mark the start of an iteration, before its batch is drawn."""
        self._engine.loop.batch_asked()

    def data_toc(self) -> None:
        """Mark the arrival of the batch."""
        self._engine.loop.batch_arrived()

    def iter_toc(self) -> None:
        """Mark the end of the iteration's work, before or after `update_stats`."""
        self._engine.loop.work_stopped()

    def log_iter_stats(self, cur_epoch: int, cur_iter: int) -> IterStats | None:
        """End the iteration; both numbers count from 0. At a log point, emit the record and return it."""
        cur_epoch, cur_iter = whole_number("cur_epoch", cur_epoch, 0), whole_number("cur_iter", cur_iter, 0)
        self._engine.loop.enter_epoch(cur_epoch)
        pending = self._engine.end_iteration(cur_iter)
        record: IterStats | None = None if pending is None else pending.record
        return record

    def paused(self) -> AbstractContextManager[None]:
        """Work inside an iteration that isn't training. It counts in `eta` and `elapsed`, not in `dt`."""
        return self._engine.paused()

    def section(self, name: str) -> AbstractContextManager[None]:
        """A part of the iteration, whose mean time appears as `dt_<name>`. Sections nest and repeat."""
        return self._engine.section(name)

    def reset(self) -> None:
        """Drop the epoch so far. Bests and the step count stay."""
        self._engine.reset()

    def peek(self) -> EpochStats:
        """This rank's epoch record so far. Nothing is emitted, reset or communicated."""
        record: EpochStats = self._engine.peek()
        return record

    @property
    def last(self) -> IterStats | EpochStats | None:
        """The latest record emitted, on every rank."""
        pending = self._engine.dispatcher.last
        record: IterStats | EpochStats | None = None if pending is None else pending.record
        return record

    def close(self, finished: bool | None = None) -> None:
        """Write `run_end` if there is a `config`, send what is queued, and close the meter's own files.

        `finished` says whether the run has done what it meant to. By default it has if it is at its total or
        has none, or if it ends on a val pass that was no best, as with early stopping.
        """
        if finished not in (None, True, False):
            raise TypeError(f"finished must be True, False or None, not {finished!r}")
        self._engine.close(None, None if finished is None else bool(finished))

    def __enter__(self: Self) -> Self:
        self._engine.run.claim_for_this_process()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._engine.close(error, None)

    def state_dict(self) -> dict[str, Any]:
        """Plain data for a checkpoint, which `torch.load(weights_only=True)`, JSON and DCP all take.

        It holds this rank's mid-epoch sums, and never communicates. For all ranks' sums, see `across_ranks`.
        """
        return own_state(self._engine.dump(), self._engine.settings.process_group)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint. Each rank's mid-epoch sums load on one rank, so none count twice."""
        self._engine.load(read_state(state, self._engine.settings))

    def across_ranks(self) -> "AcrossRanks":
        """What to put in a checkpoint that keeps one copy for all ranks. It resumes on any number of them.

            dcp.save({"model": model, "train": train.across_ranks()}, checkpoint_id="run/last")

        The result has `state_dict`, which every rank must call, and `load_state_dict`.
        """
        return AcrossRanks(self._engine)

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy is a new meter that resumes from this one: a process has its own clock, rank and files."""
        last = self._engine.dispatcher.last
        return self._engine.settings, self._train, Meter.state_dict(self), last and last.data, vars(self)

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        settings, train, state, last, attributes = pickled
        Meter.__init__(self, settings, train)
        Meter.load_state_dict(self, state)
        if last is not None:
            self._engine.dispatcher.set_last(last)
        vars(self).update(attributes)


class AcrossRanks:
    """A meter's state on all ranks, for `torch.distributed.checkpoint` or a save by rank 0."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def state_dict(self) -> dict[str, Any]:
        """A collective: every rank of the meter's group, or of the job if it has none, must call it."""
        return gathered_state(self._engine.dump(), self._engine.settings.process_group)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take this rank's share of the sums. Every rank loads the same state, and none communicates."""
        self._engine.load(read_state(state, self._engine.settings))


def callback_api(meter: Meter[Any, Any]) -> CallbackApi:
    return meter._engine


class TrainMeter(Meter[TrainIterStats, TrainEpochStats]):
    """Measures training, and emits a record every `log_period` iterations and every epoch.

        train = TrainMeter(max_epoch=90, sinks="run/stats.jsonl")
        for epoch in range(90):
            for x, y in train.track(loader, epoch):
                ...
                train.update_stats(loss=loss, lr=optimizer, preds=logits, labels=y)
            train.log_epoch_stats(epoch)

    writes lines such as

        {"_type":"train_iter","_v":1,"epoch":"3/90","iter":"20/500","eta":"3:47:12","loss":2.41,...}

    Args:
        epoch_iters: Iterations in an epoch. `track` works it out if the batches have a length.
        max_epoch: Total epochs, if known.
        log_period: Iterations from one iteration record to the next.
        window_size: Iterations under each median; by default `log_period`.
        metrics: What to compute from `preds` and `labels`; by default `[TopK(1, 5)]`.
        sinks: A path, a callable that takes a record, or a list of them. None is stdout, and `()` is silent.
        process_group: The ranks to reduce epoch records over: a group, or a one-dimensional `DeviceMesh` such
            as `mesh["dp"]`. With None the meter never communicates.
        write_rank: The rank whose sinks run, counted within a group, and otherwise in the whole job. None is
            every rank.
        sync_iters: Reduce iteration records too. Every rank must then reach the same log points.
        derived: More keys, each a function of a record's others: `{"ppl": lambda r: math.exp(r["loss"])}`.
        max_steps: The step at which training ends, unless `max_epoch` comes first. It is enough for an `eta`.
        config: The run's settings. With it, the log has a `run_start`, and at `close` a `run_end`.
        means: Keys for which iteration records hold the window's weighted mean, and not its median.
        watchdog: After so many seconds with no batch, update or log call, each rank appends a `stall` record
            with its stack to the log's files. True is the longer of 10 minutes and 20 usual steps.
    """

    def __init__(
        self,
        epoch_iters: int | None = None,
        *,
        max_epoch: int | None = None,
        log_period: int = 10,
        window_size: int | None = None,
        metrics: Metrics = None,
        sinks: Sinks = None,
        process_group: Any = None,
        write_rank: int | None = 0,
        sync_iters: bool = False,
        derived: Derived | None = None,
        max_steps: int | None = None,
        config: Any = None,
        means: Means = None,
        watchdog: bool | float = False,
    ) -> None:
        settings = Settings(
            "train",
            epoch_iters,
            max_epoch=max_epoch,
            log_period=log_period,
            window_size=window_size,
            metrics=metrics,
            sinks=sinks,
            process_group=process_group,
            write_rank=write_rank,
            derived=derived,
            config=config,
            means=means,
            sync_iters=sync_iters,
            max_steps=max_steps,
            watchdog=watchdog,
        )
        super().__init__(settings)

    def update_stats(
        self,
        *,
        loss: Any = None,
        extra: Mapping[str, Any] | None = None,
        lr: Any = None,
        grad_norm: Any = None,
        preds: Any = None,
        labels: Any = None,
        ids: Any = None,
        top1_err: Any = None,
        top5_err: Any = None,
        mb_size: int | None = None,
        weight: Any = None,
        counts: Mapping[str, Any] | None = None,
        valid: int | None = None,
    ) -> None:
        """Take a snapshot of one batch, without waiting for a device. A call that raises changes nothing.

        A value is a number, a one-element tensor on any device, or one number per sample. Several updates in
        one iteration merge, weighted.

        Args:
            loss: A value, or a loss for each label. Those of labels that a metric ignores are left out.
            extra: A mapping of more values; nested keys join with `/`.
            lr: A value, an optimizer, or a mapping or list of those.
            grad_norm: A value. Records hold the latest, and the largest in their span. A `DTensor` that is
                spread over ranks is reduced here, if the meter has a `process_group`. Or a module, after
                `backward` and before clipping: records then also hold each block's largest norm.
            preds: The metrics' scores.
            labels: The metrics' targets.
            ids: Clip numbers or frames, for the metrics that need them.
            top1_err: An error that you computed yourself, in percent.
            top5_err: Likewise.
            mb_size: This rank's batch size; by default the length of `labels` or of a per-sample `loss`.
            weight: The weight of the single values, such as a number of tokens; by default `mb_size`, else 1.
                One number per sample weighs the per-sample values.
            counts: A mapping of values to sum: `{"tokens": n}` gives `tokens` and `tokens_per_sec`.
            valid: Only the first `valid` samples are real, and the rest is padding.
        """
        engine = self._engine
        with engine.lock:
            update = engine.reader.read(
                loss=loss,
                extra=extra,
                lr=lr,
                grad_norm=grad_norm,
                preds=preds,
                labels=labels,
                ids=ids,
                top1_err=top1_err,
                top5_err=top5_err,
                mb_size=mb_size,
                weight=weight,
                counts=counts,
                valid=valid,
            )
            engine.add(update)

    def log_epoch_stats(
        self, cur_epoch: int | None = None, *, extra: Mapping[str, Any] | None = None
    ) -> TrainEpochStats:
        """Emit the epoch's record, reset, and return the record. `extra` holds values of the whole epoch."""
        record: TrainEpochStats = self._engine.log_epoch(cur_epoch, extra, None)
        return record


class ValMeter(Meter[ValIterStats, ValEpochStats]):
    """Measures passes over a val or test set, and remembers the best one.

        val = ValMeter(max_epoch=90, sinks="run/stats.jsonl")
        for x, y in val.track(loader, epoch):
            val.update_stats(preds=model(x), labels=y)
        if val.log_epoch_stats(epoch).is_best:
            save_checkpoint()

    writes lines such as

        {"_type":"val_epoch","_v":1,"epoch":"3/90","top1_err":31.2,"min_top1_err":31.2,"is_best":true,...}

    It takes the arguments of `TrainMeter` but `sync_iters`, `max_steps` and `watchdog`, and has these of its
    own.

    Args:
        best: The key that `is_best` follows, such as `"min_loss"` or `"max_bleu"`. By default the first
            metric's main key, or the loss where only that was fed.
        mode: `"test"` writes `test_iter` and `test_epoch`.
        name: Tells two val sets apart.
        train: Records take this meter's epoch and step, and by default its `max_epoch` and `sinks`. It is
            paused during a tracked pass.
    """

    def __init__(
        self,
        epoch_iters: int | None = None,
        *,
        max_epoch: int | None = None,
        log_period: int = 10,
        window_size: int | None = None,
        metrics: Metrics = None,
        sinks: Sinks = None,
        process_group: Any = None,
        write_rank: int | None = 0,
        best: str | None = None,
        mode: Literal["val", "test"] = "val",
        name: str | None = None,
        derived: Derived | None = None,
        train: TrainMeter | None = None,
        config: Any = None,
        means: Means = None,
    ) -> None:
        if mode not in ("val", "test"):
            raise ValueError(f"mode must be 'val' or 'test', not {mode!r}")
        if train is not None:
            if not isinstance(train, TrainMeter):
                raise TypeError(f"train must be a TrainMeter, not {train!r}")
            max_epoch = train._engine.settings.max_epoch if max_epoch is None else max_epoch
            sinks = train._engine.settings.sinks if sinks is None else sinks
        settings = Settings(
            mode,
            epoch_iters,
            max_epoch=max_epoch,
            log_period=log_period,
            window_size=window_size,
            metrics=metrics,
            sinks=sinks,
            process_group=process_group,
            write_rank=write_rank,
            derived=derived,
            config=config,
            means=means,
            best=best,
            name=name,
        )
        super().__init__(settings, train)

    def update_stats(
        self,
        *,
        loss: Any = None,
        extra: Mapping[str, Any] | None = None,
        preds: Any = None,
        labels: Any = None,
        ids: Any = None,
        top1_err: Any = None,
        top5_err: Any = None,
        mb_size: int | None = None,
        weight: Any = None,
        counts: Mapping[str, Any] | None = None,
        valid: int | None = None,
    ) -> None:
        """Take a snapshot of one batch, as `TrainMeter.update_stats` does.

        Inside `track`, a `DistributedSampler`'s padding is dropped unless you pass `valid` yourself.
        """
        engine = self._engine
        with engine.lock:
            update = engine.reader.read(
                loss=loss,
                extra=extra,
                preds=preds,
                labels=labels,
                ids=ids,
                top1_err=top1_err,
                top5_err=top5_err,
                mb_size=mb_size,
                weight=weight,
                counts=counts,
                valid=valid,
            )
            engine.add(update)

    def log_epoch_stats(
        self, cur_epoch: int | None = None, *, extra: Mapping[str, Any] | None = None, step: int | None = None
    ) -> ValEpochStats:
        """Emit the pass's record, reset, and return the record.

        `extra` holds values of the whole pass, such as another library's metric. `step` is the training step
        to write in the record, in place of this meter's own count.
        """
        record: ValEpochStats = self._engine.log_epoch(cur_epoch, extra, step)
        return record

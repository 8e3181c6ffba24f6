"""The meter of a training loop."""

from collections.abc import Mapping
from typing import Any

from meters._meter.group import Group
from meters._meter.meter import Meter
from meters._meter.output import Sinks
from meters._meter.recorder import Recorder
from meters._meter.settings import Metrics, Settings
from meters.schemas import TrainEpochStats, TrainIterStats


class TrainMeter(Meter[TrainIterStats, TrainEpochStats]):
    """Measures training, and emits a record every `log_period` iterations and every epoch.

        train = TrainMeter(len(loader), max_epoch=90, sinks="run/stats.jsonl")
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
        process_group: The ranks to reduce epoch records over. With None the meter never communicates.
        write_rank: The rank whose sinks run, counted within the group if there is one. None is every rank.
        sync_iters: Reduce iteration records too. Every rank must then reach the same log points.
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
    ) -> None:
        sync_iters = bool(sync_iters) and process_group is not None
        settings = Settings.checked(
            "train", epoch_iters, max_epoch, log_period, window_size, metrics, sync_iters=sync_iters
        )
        super().__init__(Recorder(settings, Group(process_group, write_rank), sinks))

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
            loss: A value.
            extra: A mapping of more values; nested keys join with `/`.
            lr: A value, an optimizer, or a mapping of those.
            grad_norm: A value. Records hold the latest, and the largest in their span.
            preds: The metrics' scores.
            labels: The metrics' targets.
            ids: Clip numbers or frames, for the metrics that need them.
            top1_err: An error that you computed yourself, in percent.
            top5_err: Likewise.
            mb_size: This rank's batch size; by default the length of `labels` or of a per-sample `loss`.
            weight: The weight of the single values, such as a number of tokens; by default `mb_size`, else 1.
            counts: A mapping of values to sum: `{"tokens": n}` gives `tokens` and `tokens_per_sec`.
            valid: Only the first `valid` samples are real, and the rest is padding.
        """
        self._update(
            loss, extra, lr, grad_norm, preds, labels, ids, top1_err, top5_err, mb_size, weight, counts, valid
        )

    def log_epoch_stats(
        self, cur_epoch: int | None = None, *, extra: Mapping[str, Any] | None = None
    ) -> TrainEpochStats:
        """Emit the epoch's record, reset, and return the record. `extra` holds values of the whole epoch."""
        return self._log_epoch(cur_epoch, extra, None)

"""The meter of a validation or test loop."""

from collections.abc import Mapping
from typing import Any, Literal

from meters._errors import label_text, warn, whole_number
from meters._meter.bests import Bests
from meters._meter.group import Group
from meters._meter.meter import Meter
from meters._meter.output import Sinks
from meters._meter.recorder import Recorder
from meters._meter.settings import Metrics, Settings
from meters.schemas import ValEpochStats, ValIterStats


class ValMeter(Meter[ValIterStats, ValEpochStats]):
    """Measures passes over a val or test set, and remembers the best one.

        val = ValMeter(len(loader), max_epoch=90, sinks="run/stats.jsonl")
        for x, y in val.track(loader, epoch):
            val.update_stats(preds=model(x), labels=y)
        if val.log_epoch_stats(epoch).is_best:
            save_checkpoint()

    writes lines such as

        {"_type":"val_epoch","_v":1,"epoch":"3/90","top1_err":31.2,"min_top1_err":31.2,"is_best":true,...}

    It takes the arguments of `TrainMeter` but `sync_iters`, and these:

    Args:
        best: The key that `is_best` follows, such as `"min_loss"` or `"max_bleu"`. By default the first
            metric's main key, or the loss where only that was fed.
        mode: `"test"` writes `test_iter` and `test_epoch`.
        name: Tells two val sets apart.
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
    ) -> None:
        if mode not in ("val", "test"):
            raise ValueError(f"mode must be 'val' or 'test', not {mode!r}")
        name = None if name is None else label_text("name", name)
        settings = Settings.checked(mode, epoch_iters, max_epoch, log_period, window_size, metrics, name=name)
        super().__init__(
            Recorder(settings, Group(process_group, write_rank), sinks, Bests(best, settings.metrics))
        )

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
        self._update(
            loss, extra, None, None, preds, labels, ids, top1_err, top5_err, mb_size, weight, counts, valid
        )

    def log_epoch_stats(
        self, cur_epoch: int | None = None, *, extra: Mapping[str, Any] | None = None, step: int | None = None
    ) -> ValEpochStats:
        """Emit the pass's record, reset, and return the record.

        `extra` holds values of the whole pass, such as another library's metric. `step` is the training step
        to write in the record, in place of this meter's own count.
        """
        size = self._reader.loaded.dataset_size
        record = self._log_epoch(cur_epoch, extra, None if step is None else whole_number("step", step, 0))
        if size is not None and (record.samples or 0) > size:
            warn(
                f"the epoch counted {record.samples} samples, but the dataset has {size}. "
                "If the sampler pads, pass valid= to update_stats"
            )
        return record

    def _look_at_loader(self, batches: object, start: int) -> None:
        self._reader.loaded.learn(batches, start, self._recorder.totals.fed)

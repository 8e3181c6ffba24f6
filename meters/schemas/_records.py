"""Every record key, defined once. The JSON Schema and the reference page are made from this file."""

from typing import Any, Literal, get_args

from pydantic import Field

from meters.schemas._base import Record, declared_keys
from meters.schemas._fields import (
    Count,
    CountOrMean,
    EtaField,
    NonNegative,
    Number,
    Percent,
    ProgressField,
    RamField,
    SizeField,
)
from meters.schemas._patterns import SLOWEST_LAG_PREFIX, SLOWEST_RANK_PREFIX


class Stats(Record):
    """The keys of every record."""

    epoch: ProgressField | None = None
    """The epoch, counted from 1, and the total unless it is unknown or has been passed."""
    iter: ProgressField | None = None
    """The iteration within the epoch, counted from 1, and the total likewise. Iteration records only."""
    step: Count | None = None
    """Iterations ended over the run. In a val record, the training step, given `train=` or `step=`."""
    timestamp: Number | None = None
    """When the record was made, in seconds since 1970 (UTC)."""
    elapsed: NonNegative | None = None
    """Seconds since this meter's first iteration began, over resumes."""
    time_diff: NonNegative | None = None
    """The same as `dt`, in seconds."""
    dt: NonNegative | None = None
    """Mean seconds per iteration over the record's span, without pauses and the time between epochs."""
    dt_data: NonNegative | None = None
    """The seconds of `dt` spent waiting for the loader."""
    dt_net: NonNegative | None = None
    """The other seconds of `dt`."""
    eta: EtaField | None = None
    """Time until training, or this val pass, ends, as `[D days, ]H:MM:SS`. Null when a total is unknown."""
    samples: Count | None = None
    """Samples in the record's span, without padding. Absent when no batch size is known."""
    samples_per_sec: NonNegative | None = None
    """Samples per second of `dt`."""
    gpu_mem: SizeField | None = None
    """Peak memory allocated on the accelerator, in GiB."""
    gpu_reserved: SizeField | None = None
    """Peak memory reserved on the accelerator, in GiB."""
    ram: RamField | None = Field(None, alias="RAM")
    """Main memory used and total, in GiB: the cgroup's where that is the tighter limit."""
    ram_process: CountOrMean | None = None
    """This process's resident memory, in GiB."""
    gpu_util: CountOrMean | None = None
    """The GPU's utilisation in percent, read at most once a second. It needs the extra `nvml`."""
    gpu_power: CountOrMean | None = None
    """The GPU's power draw in watts, read at most once a second. It needs the extra `nvml`."""
    gpu_total: CountOrMean | None = None
    """The GPU's total memory, in GiB."""


class MeterStats(Stats):
    """The keys of train and val records."""

    loss: Number | None = None
    """The loss: the window's median in an iteration record, the weighted mean in an epoch record."""
    top1_err: Percent | None = None
    """Top-1 error in percent: a median or a mean, as `loss` is."""
    top5_err: Percent | None = None
    """Top-5 error in percent: a median or a mean, as `loss` is."""
    rmse: CountOrMean | None = None
    """The root of the mean squared error over the record's span. From Regression."""
    mae: CountOrMean | None = None
    """The mean absolute error over the record's span. From Regression."""
    r2: CountOrMean | None = None
    """The coefficient of determination over the record's span. From Regression."""
    ranks: Count | None = None
    """The number of ranks that the record covers."""
    world_size: CountOrMean | None = None
    """The number of ranks in the job, where the record covers fewer."""
    rank: Count | None = None
    """The rank that wrote the record, counted as `write_rank` is. Only with `write_rank=None`."""
    nonfinite: dict[str, Count] = Field(default_factory=dict)
    """For each key, the number of NaNs and infinities left out of it in the record's span."""
    cur_epoch: ProgressField | None = None
    """The epoch, counted from 1, under the name that AVA scripts read."""
    mode: str | None = None
    """`train`, `val` or `test`, for AVA scripts."""


class _TrainKeys(MeterStats):
    loss_max: CountOrMean | None = None
    """The largest finite loss of an iteration in the record's span, on any rank."""
    loss_max_step: CountOrMean | None = None
    """The step whose loss was `loss_max`."""
    nonfinite_step: CountOrMean | None = None
    """The span's first step whose loss, or else another value but `grad_norm`, wasn't finite."""
    lr: Number | None = None
    """The latest learning rate; the first, if there are several."""
    grad_norm: Number | None = None
    """The latest gradient norm."""
    grad_norm_max: Number | None = None
    """The largest finite gradient norm in the record's span."""


class _ValKeys(MeterStats):
    name: str | None = None
    """The name of the val set, if the meter was given one."""


class _ScoreKeys(MeterStats):
    """Keys that only some metrics write. No range is checked: without the metric, a user may log them."""

    map: Number | None = None
    """Mean average precision, as a fraction. From MeanAP, FrameMAP, and MultiView with `multi_label`."""
    binary_acc: Percent | None = None
    """Accuracy in percent. From Binary."""
    precision: Number | None = None
    """The fraction of predicted positives that are right. From Binary."""
    recall: Number | None = None
    """The fraction of true positives that are found. From Binary."""
    f1: Number | None = None
    """The harmonic mean of precision and recall, as a fraction. From Binary."""
    auc: Number | None = None
    """The area under the ROC curve, as a fraction. From Binary."""
    tp: CountOrMean | None = None
    """The number of true positives. From Binary."""
    fp: CountOrMean | None = None
    """The number of false positives. From Binary."""
    tn: CountOrMean | None = None
    """The number of true negatives. From Binary."""
    fn: CountOrMean | None = None
    """The number of false negatives. From Binary."""
    incomplete_videos: CountOrMean | None = None
    """The number of videos that were scored on fewer than `num_clips` clips. From MultiView."""
    macro_f1: CountOrMean | None = None
    """The mean F1, or Dice, of the classes that occur, as a fraction. From PerClass."""
    miou: CountOrMean | None = None
    """The mean intersection over union of the classes that occur, as a fraction. From PerClass."""
    balanced_acc: CountOrMean | None = None
    """The mean recall of the classes among the labels, in percent. From PerClass."""
    confusion: list[list[CountOrMean | None]] | CountOrMean | None = None
    """A row of counts for each true class, by predicted class. From PerClass with `matrix`."""


class _EpochKeys(_ScoreKeys):
    duration: NonNegative | None = None
    """Seconds from the start of the epoch's first iteration to the end of its last, pauses included."""
    slowest_rank: Count | None = None
    """The rank, counted within the group, that spent longest in its iterations."""
    slowest_lag: NonNegative | None = None
    """Seconds by which that rank's time exceeds the median of the other ranks that had batches."""
    env: dict[str, Any] | None = Field(None, alias="_env")
    """Versions, the device, cores, threads and the one-minute load average. No host or user name."""


class TrainIterStats(_TrainKeys):
    """Training since the last log point."""

    type: Literal["train_iter"] = Field(alias="_type")
    """The kind of record."""


class TrainEpochStats(_TrainKeys, _EpochKeys):
    """One epoch of training."""

    type: Literal["train_epoch"] = Field(alias="_type")
    """The kind of record."""


class ValIterStats(_ValKeys):
    """Validation or testing since the last log point."""

    type: Literal["val_iter", "test_iter"] = Field(alias="_type")
    """The kind of record."""


class ValEpochStats(_ValKeys, _EpochKeys):
    """One pass over a val or test set."""

    type: Literal["val_epoch", "test_epoch"] = Field(alias="_type")
    """The kind of record."""
    min_top1_err: Percent | None = None
    """The lowest `top1_err` of any epoch so far, in percent."""
    min_top5_err: Percent | None = None
    """The lowest `top5_err` of any epoch so far, in percent."""
    is_best: bool | None = None
    """Whether the key that the meter follows is better than in every earlier epoch."""
    best_by: str | CountOrMean | None = None
    """What `is_best` follows, such as `min_top1_err`."""
    since_best: CountOrMean | None = None
    """Passes since the best one, over resumes: 0 at a best."""


class _LoaderKeys(Stats):
    batches: Count | None = None
    """Batches in the record's span."""
    duration: NonNegative | None = None
    """Seconds spent waiting for those batches."""
    first_batch_time: NonNegative | None = None
    """Seconds spent waiting for the epoch's first batch, in the records whose span has it."""


class LoaderIterStats(_LoaderKeys):
    """One period of `benchmark_loader`."""

    type: Literal["loader_iter"] = Field(alias="_type")
    """The kind of record."""


class LoaderEpochStats(_LoaderKeys):
    """One epoch of `benchmark_loader`."""

    type: Literal["loader_epoch"] = Field(alias="_type")
    """The kind of record."""
    env: dict[str, Any] | None = Field(None, alias="_env")
    """Versions, the device, cores, threads and the one-minute load average. No host or user name."""


class RunStart(Stats):
    """A run begins, or is resumed. Only a meter with a `config` writes it."""

    type: Literal["run_start"] = Field(alias="_type")
    """The kind of record."""
    max_steps: CountOrMean | None = None
    """A train meter's `max_steps`, or null if it has none."""
    config: dict[str, Any] | None = None
    """The run's settings. Secrets are masked, and what JSON can't hold is text."""
    env: dict[str, Any] | None = Field(None, alias="_env")
    """Versions, the device, cores, threads and the one-minute load average. No host or user name."""


class RunEnd(Stats):
    """A meter is closed that has a `config`, or that has stalled."""

    type: Literal["run_end"] = Field(alias="_type")
    """The kind of record."""
    error: str | None = None
    """The exception that ended the run, if one did: its class and its message."""
    finished: bool | None = None
    """Whether the run did what it meant to. Absent for a meter that hasn't trained."""


class Stall(Stats):
    """Nothing has moved on one rank for as long as its watchdog allows. `step` is the steps done."""

    type: Literal["stall"] = Field(alias="_type")
    """The kind of record."""
    rank: Count | None = None
    """The rank that has stalled, counted in the whole job."""
    world_size: Count | None = None
    """The number of ranks in the job, if there are several."""
    seconds: NonNegative | None = None
    """Seconds since the last batch, update or log call."""
    phase: str | None = None
    """`loading`, `working`, `paused` or `between`."""
    stack: list[str] | None = None
    """The training thread's frames, innermost last, such as `data.py:41 in __getitem__`."""


MODELS: tuple[type[Stats], ...] = (
    TrainIterStats,
    TrainEpochStats,
    ValIterStats,
    ValEpochStats,
    LoaderIterStats,
    LoaderEpochStats,
    RunStart,
    RunEnd,
    Stall,
)
MODEL_OF_TYPE = {kind: model for model in MODELS for kind in get_args(model.model_fields["type"].annotation)}

# A record of these types must say where in the run it is, by one of these keys.
TYPES_NEEDING_POSITION = ("train_iter", "train_epoch", "val_iter", "val_epoch")
POSITION_KEYS = ("epoch", "cur_epoch", "iter", "step")

# The keys that only some metrics write. Regression's are declared apart, as iteration records have them too.
SCORE_KEYS = frozenset(declared_keys(_ScoreKeys).keys() - declared_keys(MeterStats).keys())
SCORE_KEYS |= {"rmse", "mae", "r2"}

_NON_MEASUREMENT_KEYS = {key for model in MODELS for key in declared_keys(model)} - SCORE_KEYS
# `batches` and `first_batch_time` are a loader's measurements, and in other records a user's own keys.
_NON_MEASUREMENT_KEYS -= {"loss", "top1_err", "top5_err", "lr", "grad_norm", "batches", "first_batch_time"}
# These are a user's own keys outside `run_start`, `run_end` and `stall`.
_NON_MEASUREMENT_KEYS -= {"config", "error", "finished", "seconds", "phase", "stack"}


def is_measurement(key: str) -> bool:
    """Whether a key is about the model, and not about the position, the clock or the machine."""
    return not (
        key in _NON_MEASUREMENT_KEYS
        or key.startswith(("_", "dt_", "min_", "max_", SLOWEST_RANK_PREFIX, SLOWEST_LAG_PREFIX))
        or key.endswith("_per_sec")
    )

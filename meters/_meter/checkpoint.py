"""A meter as plain data. The models below are the stored format: to change one is to raise VERSION."""

import base64
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from meters._meter.loaders import Loaded
from meters._meter.position import Position
from meters._meter.recorder import Recorder
from meters._meter.report import EPOCH_START, Sums
from meters._meter.series import finite
from meters._meter.timing import Timer, Times
from meters._meter.totals import Totals
from meters._meter.update import UpdateReader
from meters._runtime import ranks
from meters._runtime.arrays import HostArray

VERSION = 1


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Series(_Stored):
    value: float | None
    total: float
    weight: float
    values: list[float | None]
    weights: list[float]
    epoch_total: float
    epoch_weight: float


class _Column(_Stored):
    dtype: Annotated[str, Field(pattern=r"^[<>|][fiubU][0-9]+$")]
    shape: list[NonNegativeInt]
    data: str  # Base64: a list of floats would be several times the size, and JSON has no bytes.

    @classmethod
    def of(cls, array: HostArray) -> "_Column":
        return cls(
            dtype=array.dtype.str, shape=list(array.shape), data=base64.b64encode(array.tobytes()).decode()
        )

    def array(self) -> HostArray:
        return np.frombuffer(base64.b64decode(self.data), self.dtype).reshape(self.shape)


class _Span(_Stored):
    counts: dict[str, int | float]
    nonfinite: dict[str, int]
    sections: dict[str, float]
    iterations: int
    busy: float
    data: float
    unseen: int
    unseen_busy: float


class _Epoch(_Stored):
    """The mid-epoch sums, which belong to one rank."""

    fed: bool
    series: dict[str, _Series]
    latest: dict[str, float | None]
    counts: dict[str, int | float]
    nonfinite: dict[str, int]
    span_peak: float | None
    epoch_peak: float | None
    kept: list[list[_Column]]
    fault: str | None
    user_keys: dict[str, str]
    times: Times
    sections: dict[str, float]
    span_start: _Span
    loaded: Loaded


class _State(_Stored):
    version: int
    meter: str
    name: str | None
    metrics: list[str]
    rank: NonNegativeInt
    ranks: NonNegativeInt
    position: Position
    bests: dict[str, int | float | None]
    elapsed: float
    pace: float
    gaps: NonNegativeInt
    gap_seconds: float
    loss_is_per_sample: bool
    epoch: _Epoch


def save(recorder: Recorder, reader: UpdateReader) -> dict[str, Any]:
    recorder.drain()
    totals, timer = recorder.totals, recorder.timer
    rank, size = ranks.place()
    epoch = _Epoch(
        fed=totals.fed,
        series={
            key: _Series.model_validate(each, from_attributes=True) for key, each in totals.series.items()
        },
        latest=totals.latest,
        counts=totals.counts,
        nonfinite=totals.nonfinite,
        span_peak=finite(totals.span_peak),
        epoch_peak=finite(totals.epoch_peak),
        kept=[
            [_Column.of(np.concatenate(parts)) for parts in zip(*chunks, strict=True)]
            for chunks in totals.kept
        ],
        fault=totals.fault,
        user_keys=recorder.keys.users,
        times=replace(timer.times, open_busy=timer.open_busy()),
        sections=recorder.sections.seconds,
        span_start=_Span(**recorder.span_start._asdict()),
        loaded=reader.loaded,
    )
    return _State(
        version=VERSION,
        meter=_kind(recorder),
        name=recorder.settings.name,
        metrics=recorder.settings.metric_names,
        rank=rank,
        ranks=size,
        position=recorder.position,
        bests=recorder.bests.values if recorder.bests else {},
        elapsed=timer.elapsed(),
        pace=timer.pace.per_iteration(),
        gaps=timer.pace.gaps,
        gap_seconds=timer.pace.gap_seconds,
        loss_is_per_sample=reader.loss_is_per_sample,
        epoch=epoch,
    ).model_dump()


def load(data: Mapping[str, Any], recorder: Recorder, reader: UpdateReader) -> None:
    state = _checked(data, recorder)
    rank, size = ranks.place()
    # Any other rank would count the saver's samples a second time.
    own = state.rank == rank
    try:
        totals = _totals(state.epoch, recorder) if own else recorder.new_totals()
    except (ValueError, TypeError) as error:
        raise ValueError(f"state is damaged: {error}") from None
    timer = Timer(recorder.settings.log_period, state.elapsed)
    timer.pace.gaps, timer.pace.gap_seconds = state.gaps, state.gap_seconds
    timer.pace.saved = state.pace

    recorder.reset()
    reader.reset()
    recorder.just_loaded = True
    recorder.totals = totals
    recorder.timer = recorder.sections.timer = timer
    recorder.position = state.position
    recorder.span_start = Sums(**state.epoch.span_start.model_dump()) if own else EPOCH_START
    reader.loss_is_per_sample = state.loss_is_per_sample
    if own:
        timer.times, recorder.sections.seconds = state.epoch.times, state.epoch.sections
        recorder.keys.users = state.epoch.user_keys
    if own and state.ranks == size:  # Another number of ranks is padded in other places.
        reader.loaded = state.epoch.loaded
    if recorder.bests:
        recorder.bests.values = state.bests


def _kind(recorder: Recorder) -> str:
    return "TrainMeter" if recorder.settings.mode == "train" else "ValMeter"


def _checked(data: Mapping[str, Any], recorder: Recorder) -> _State:
    if not isinstance(data, Mapping):
        raise TypeError(f"state must be what state_dict() returned, not {type(data).__name__}")
    version = data.get("version")
    if type(version) is not int or "meter" not in data:
        raise ValueError(
            "state has no 'version' and 'meter', so it is not what a meter's state_dict() returned"
        )
    if version > VERSION:
        raise ValueError(f"state has version {version}, which is newer than {VERSION}; upgrade meters")
    try:
        state = _State.model_validate(dict(data))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"state is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if state.meter != _kind(recorder):
        raise ValueError(f"state is from a {state.meter}, and this is a {_kind(recorder)}")
    name, metrics = recorder.settings.name, recorder.settings.metric_names
    if state.metrics != metrics:
        raise ValueError(f"state has the metrics {state.metrics}, and this meter has {metrics}")
    if None not in (state.name, name) and state.name != name:
        raise ValueError(f"state is from the meter with the name {state.name!r}, and this one is {name!r}")
    return state


def _totals(epoch: _Epoch, recorder: Recorder) -> Totals:
    totals = recorder.new_totals()
    for key, stored in epoch.series.items():
        series = totals.series_of(key)
        series.value, series.total, series.weight = stored.value, stored.total, stored.weight
        series.epoch_total, series.epoch_weight = stored.epoch_total, stored.epoch_weight
        series.values.extend(stored.values)
        series.weights.extend(stored.weights)
    for chunks, columns in zip(totals.kept, epoch.kept, strict=True):
        if columns:
            chunks.append(tuple(column.array() for column in columns))
    totals.fed, totals.fault = epoch.fed, epoch.fault
    totals.latest, totals.counts, totals.nonfinite = epoch.latest, epoch.counts, epoch.nonfinite
    totals.span_peak = -math.inf if epoch.span_peak is None else epoch.span_peak
    totals.epoch_peak = -math.inf if epoch.epoch_peak is None else epoch.epoch_peak
    return totals

"""Decides whether a series reports on iterations or on whole epochs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Ints, changes, mostly, run_lengths
from meters.logs._plain.columns.series import Series, Unread, train_order
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.positions.steps import has_summary
from meters.logs._plain.templates.writers import Writer

_NEARBY = 8  # Lines.
_MOMENT = 2  # Seconds.
_FEWEST_VAL_BATCHES = 3  # Two lines in a row are more likely two val sets.


def without_repeats(series: Series) -> Series:
    """A logger with two handlers prints each line twice, and so may ranks that don't name themselves."""
    position = [column for key, column in series.position.items() if key not in ("clock", "timestamp")]
    is_apart = np.append(False, (np.diff(series.order) > _NEARBY) | (np.diff(series.get("clock")) > _MOMENT))
    if any(counter.word != "epoch" for counter in series.template.counters):
        measured = series.loss if series.loss is not None else next(iter(series.values.values()))
        return series.take(changes(*position, measured) | is_apart)
    is_new = changes(*position, *series.values.values()) | is_apart
    # Two batches in a row may have the same rounded loss now and then, but not always.
    return series.take(is_new) if is_new.mean() <= 0.6 else series


def with_granularities(
    all_series: Sequence[Series], shapes: Sequence[Shape], writer: Writer, unread: Unread
) -> Iterator[Series]:
    train = [each for each in all_series if each.is_train]
    train_lines = train_order(train)
    for series in all_series:
        if not series.is_train:
            yield from _as_val(series, train_lines, writer)
        elif writer.epoch_summary and re.search(writer.epoch_summary, shapes[series.shapes[0]].text):
            yield series.with_position("iter", "iter_total")
        elif writer.epoch_summary or (writer.derives_step and "iter" in series.position):
            yield replace(series, granularity="iter")
        elif granularity := _train_granularity(series, train):
            kept = series if granularity == "iter" else series.with_position("iter", "iter_total")
            yield replace(kept, granularity=granularity)
        else:
            unread.add(series, "it has no epoch and no step, and no line near it has")


def _train_granularity(series: Series, train: Sequence[Series]) -> str | None:
    if series.granularity == "iter" or "epochs_done" in series.position:
        return "iter"
    if "epoch" not in series.position:
        return "iter" if {"step", "iter"} & series.position.keys() else None
    if _has_several_per_epoch(series):
        return "iter"
    if "iter" in series.position:
        is_end = (series.get("iter") == series.get("iter_total")).all()
        return "epoch" if is_end and not has_summary(series, train) else "iter"
    if "step" in series.position and not series.template.is_bar:
        # A summary has a step too, where the lines for iterations have one.
        is_summary = any(each is not series and _has_several_per_epoch(each) for each in train)
        return "epoch" if is_summary or _is_once_in_every_epoch(series) else "iter"
    return "epoch"


def _has_several_per_epoch(series: Series) -> bool:
    rank = series.first_rank()
    starts, gaps = changes(rank.get("epoch")), np.diff(rank.get("clock"))
    if starts[1:].any() and gaps[~starts[1:]].sum() < gaps[starts[1:]].sum() / 100:
        return False  # They come at the same moment, so from ranks that don't name themselves.
    lengths = run_lengths(starts)
    # A resume repeats an epoch now and then. The last epoch may be cut short.
    return mostly(lengths[: max(len(lengths) - 1, 1)] > 1) or bool(lengths.sum() > 2 * len(lengths))


def _is_once_in_every_epoch(series: Series) -> bool:
    """With the same number of steps between them."""
    rank = series.first_rank()
    steps = rank.get("step")
    return len(rank) > 2 and bool(
        (np.diff(rank.get("epoch")) == 1).all() and (steps[1:] - steps[:-1] == steps[0]).all()
    )


def _as_val(series: Series, train_lines: Ints, writer: Writer) -> Iterator[Series]:
    rank = series.first_rank()
    passes = run_lengths(changes(train_lines.searchsorted(rank.order), rank.get("epoch"), rank.get("step")))
    has_counter = bool({"iter", "in_pass"} & series.position.keys())
    if not has_counter and np.median(passes) < _FEWEST_VAL_BATCHES:
        yield series
        return
    yield replace(series, granularity="iter")
    if writer.ends_val_with_means and series.means:
        last = series.take(series.get("iter") == series.get("iter_total"))
        if len(last):
            yield replace(last.with_position("iter", "iter_total"), values=last.means)

"""Decides whether a series reports on iterations or on whole epochs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Ints, Timeline, changes, mostly, run_lengths
from meters.logs._plain.columns.series import Series, Unread, train_order
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.positions.steps import has_summary
from meters.logs._plain.templates.writers import Writer

_NAMES_A_BATCH = re.compile("(?i)batch|iter|step")
_FEWEST_VAL_BATCHES = 3  # Two lines in a row are more likely two val sets.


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
        elif len(train) == len(all_series) and _comes_in_pairs(series, shapes[series.shapes[0]]):
            unread.add(
                series, "it comes twice in each epoch, which may be train and val, two ranks or two batches"
            )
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
    if _has_several_per_epoch(series) or _is_amid_its_like(series, train):
        return "iter"
    if "iter" in series.position:
        is_end = (series.get("iter") == series.get("iter_total")).all()
        return "epoch" if is_end and not has_summary(series, train) else "iter"
    if "step" in series.position and not series.template.is_bar:
        # A summary has a step too, where the lines for iterations have one.
        is_summary = any(each is not series and _has_several_per_epoch(each) for each in train)
        return "epoch" if is_summary else "iter"
    return "epoch"


def _comes_in_pairs(series: Series, shape: Shape) -> bool:
    if (
        {"step", "iter"} & series.position.keys()
        or _NAMES_A_BATCH.search(shape.text)
        or series.template.phase
    ):
        return False
    lengths = run_lengths(changes(series.first_rank().get("epoch")))
    is_counted = any(counter.word != "epoch" for counter in series.template.counters)
    return (
        not is_counted
        and len(lengths) > 2
        and bool((lengths[:-1] == 2).all())
        and _has_several_per_epoch(series)
    )


def _has_several_per_epoch(series: Series) -> bool:
    rank = series.first_rank()
    starts, gaps = changes(rank.get("epoch")), np.diff(rank.get("clock"))
    if starts[1:].any() and gaps[~starts[1:]].sum() < gaps[starts[1:]].sum() / 100:
        return False  # They come at the same moment, so from ranks that don't name themselves.
    lengths = run_lengths(starts)
    # A resume repeats an epoch now and then. The last epoch may be cut short.
    return mostly(lengths[: max(len(lengths) - 1, 1)] > 1) or bool(lengths.sum() > 2 * len(lengths))


def _is_amid_its_like(series: Series, train: Sequence[Series]) -> bool:
    """A line with something more at its end is no summary if the usual lines go on in its epoch."""
    alike = (
        each
        for each in train
        if each is not series
        and each.template.counters == series.template.counters
        and each.template.opening == series.template.opening
    )
    return any(
        _has_several_per_epoch(each)
        and mostly(
            Timeline([(each.order, each.get("epoch"))]).at_or_after(series.order) == series.get("epoch")
        )
        for each in alike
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

"""Runs the general rule on a file's shapes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._plain.columns import detectron2
from meters.logs._plain.columns.bare_values import with_bare_values_named
from meters.logs._plain.columns.bars import with_last_states
from meters.logs._plain.columns.kinds import with_granularities, without_repeats
from meters.logs._plain.columns.naming import find_series
from meters.logs._plain.columns.phases import with_phases
from meters.logs._plain.columns.ranks import with_leading_number, without_idle_ranks
from meters.logs._plain.columns.series import Found, Series, Unread
from meters.logs._plain.columns.tables import join_series
from meters.logs._plain.columns.times import with_elapsed, with_eta
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.positions.epochs import with_epochs
from meters.logs._plain.positions.steps import with_counters, with_nearest_steps
from meters.logs._plain.templates.writers import DETECTRON2, Writer, detect_writer

_MOST_SERIES = 256  # Some stages compare each series with every other.
_CODE = re.compile(r"(?:def \w+\(.*|class \w+.*:|import [\w.]+(?: as \w+)?|from [\w.]+ import .*)$")
_FEWEST_CODE_LINES = 3
_FEWEST_ROWS_AMONG_CODE = 20  # Some scripts print their own source before they train.
_COMMENT = re.compile(r"\s*(?:#(?!#)|//|%(?!\|))")


class Guess(NamedTuple):
    writer: Writer
    tables: list[Series]  # One for each record type and val set.
    used: list[Series]  # What the tables were joined from.
    reasons: dict[int, str]  # By the shape's index: why it gave no row, if it gave none.


def guess(shapes: Sequence[Shape], *, final: bool) -> Guess:
    writer, unread = detect_writer(shapes), Unread()
    found = find_series(shapes, writer, unread)
    series, headings = (list(map(with_leading_number, _longest(each, unread))) for each in found)
    series, headings = with_bare_values_named(Found(series, headings), unread)
    series, unsure = with_phases(Found(list(without_idle_ranks(series)), headings), unread)
    headings += unsure
    series += detectron2.results(shapes) if writer is DETECTRON2 else ()
    series = with_epochs(series, headings, writer.first_epoch, unread)
    if reason := _why_no_log(series, headings, shapes, writer):
        for each in series:
            unread.add(each, reason)
        return Guess(writer, [], [], unread.reasons)
    series = list(map(without_repeats, with_last_states(series, unread, final=final)))
    series = with_counters(series, headings, writer)
    series = with_nearest_steps(list(with_granularities(series, shapes, writer, unread)))
    placed = []
    for each in series:
        if {"epoch", "step", "iter"}.isdisjoint(each.position):
            unread.add(each, "it has no epoch and no step, and no line near it has")
        else:
            placed.append(with_eta(each, writer))
    tables, used = join_series(placed, unread)
    return Guess(writer, with_elapsed(tables), used, unread.reasons)


def _longest(series: list[Series], unread: Unread) -> list[Series]:
    if len(series) <= _MOST_SERIES:
        return series
    by_length = sorted(series, key=len, reverse=True)
    for each in by_length[_MOST_SERIES:]:
        unread.add(each, f"only the {_MOST_SERIES} most frequent kinds of line are read")
    return by_length[:_MOST_SERIES]


def _why_no_log(
    series: Sequence[Series], headings: Sequence[Series], shapes: Sequence[Shape], writer: Writer
) -> str | None:
    stepped = [each for each in headings if {"step", "global"} & each.position.keys()]
    losses = [each for each in series if _has_real_loss(each) and (stepped or _advances(each))]
    if not losses:
        return None if writer.marker else "no line that repeats has both a loss and a position"
    if sum(shape.count for shape in shapes if _CODE.match(shape.example)) >= _FEWEST_CODE_LINES:
        is_commented = all(_COMMENT.match(shapes[each.shapes[0]].example) for each in losses)
        if is_commented or sum(map(len, [*losses, *stepped])) < _FEWEST_ROWS_AMONG_CODE:
            return "the file seems to be source code"
    return None


def _has_real_loss(series: Series) -> bool:
    """Unlike `loss = 0` in code, or a count of lost packets."""
    loss = series.loss
    return loss is not None and bool((np.isinf(loss) | (loss > np.floor(loss))).any())


def _advances(series: Series) -> bool:
    """Whether it has a position that isn't the same setting over and over."""
    keys = [key for key in ("epoch", "global", "step", "batch", "unnamed", "bar") if key in series.position]
    has_several_losses = series.loss is not None and len(np.unique(series.loss[:64])) > 1
    is_early_epoch = bool((series.get("epoch") <= 1).any()) or "epoch_total" in series.position
    return any((np.diff(series.position[key]) > 0).any() for key in keys) or (
        is_early_epoch and has_several_losses
    )

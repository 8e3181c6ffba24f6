"""Joins the series of each record type into one table, with one row for the lines of one position."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Floats, Ints, Mask, Timeline, absent, changes, index_in_run, mostly
from meters.logs._plain.columns.series import Series, Unread, concatenate, train_order
from meters.logs._plain.templates import names

_MOST_COMPARED = 64
_SAME_WITHIN = 0.006  # A value that is printed again may be rounded to two decimals.


def join_series(all_series: Sequence[Series], unread: Unread) -> tuple[list[Series], list[Series]]:
    """The tables, and the series that went into them."""
    by_kind = defaultdict(list)
    for series in all_series:
        by_kind[series.phase, series.granularity].append(series)
    # A val pass that is repeated at one position has train lines before it.
    iterations = train_order(by_kind["train", "iter"])
    tables, used = [], []
    for (phase, _), parts in by_kind.items():
        breaks = iterations[:0] if phase == "train" else iterations
        by_name: defaultdict[str | None, list[Series]] = defaultdict(list)
        for series in sorted(parts, key=_precedence):
            used += _add(series, by_name, breaks, unread)
        tables += [_joined(each, breaks) for each in by_name.values() if each]
    return tables, used


def _precedence(series: Series) -> tuple[bool, bool, int, int]:
    """The main loss first, then a pass's summary before its first batch, the longer, and the earlier."""
    is_batch = not series.is_train and any(counter.word != "epoch" for counter in series.template.counters)
    return "loss" not in series.values, is_batch, -len(series).bit_length(), series.order[0]


def _add(
    series: Series, by_name: dict[str | None, list[Series]], breaks: Ints, unread: Unread
) -> list[Series]:
    """What was added. Two lines may give different values under one name at one position."""
    earlier = by_name[series.name]
    for index, other in enumerate(earlier[:_MOST_COMPARED]):
        keys = [key for key in series.values if key in other.values and names.is_measure(key)]
        if not keys:
            continue
        if _is_another_loop(series, other):
            unread.add(series, "more frequent lines around it give the loss, and count in another way")
            return []
        theirs, ours = _row_numbers([other, series], breaks)
        _, in_other, in_series = np.intersect1d(theirs, ours, return_indices=True)
        if not mostly(~_are_same(other.values[keys[0]][in_other], series.values[keys[0]][in_series])):
            continue
        is_uncounted = series.granularity == "iter" and {"step", "iter"}.isdisjoint(series.position)
        is_alike = is_uncounted and series.template.opening == other.template.opening
        # Or they meet by chance, as where one run ends and another begins.
        if is_alike or 2 * len(in_series) < len(series):
            earlier[index] = concatenate([other, series])
            return [series]
        label = [word for word in series.template.opening if word not in other.template.opening]
        name = names.name_of(label, keeps_case=True).text
        # Without a phase of its own, it may be a line for each class.
        if not name or not series.template.phase or series.is_train:
            unread.add(series, f"another line gives a different {keys[0]} at the same position")
            return []
        series = replace(series, name=name)
        break
    by_name[series.name].append(series)
    return [series]


def _is_another_loop(series: Series, main: Series) -> bool:
    """Two train losses in turns, whose positions don't fit each other, would make one curve of two."""
    if not (series.is_train and series.granularity == "iter" and "loss" in series.values):
        return False
    # Unlike another run's, whose lines may have changed.
    epochs, own = (
        Timeline([(main.order, np.nan_to_num(main.get("epoch")))]),
        np.nan_to_num(series.get("epoch")),
    )
    before, after = epochs.at_or_before(series.order), epochs.at_or_after(series.order)
    is_alone = changes(main.order.searchsorted(series.order))
    is_among = mostly(((before == own) | ((after == own) & is_alone)) & ~np.isnan(before + after))
    counts_otherwise = any((key in series.position) != (key in main.position) for key in ("step", "iter"))
    ours, theirs = series.get("iter_total")[0], main.get("iter_total")[0]
    return is_among and (counts_otherwise or bool(abs(ours - theirs) > 0))


def _are_same(first: Floats, second: Floats) -> Mask:
    is_close: Mask = np.isclose(first, second, rtol=0, atol=_SAME_WITHIN)
    return is_close | np.isnan(first) | np.isnan(second)


def _row_numbers(parts: Sequence[Series], breaks: Ints) -> Iterator[Ints]:
    """For each series, the row of the table that each of its rows goes into."""
    keys = ("epoch", "step", "iter")
    order = np.concatenate([each.order for each in parts])
    rank, *position = (np.concatenate([each.get(key) for each in parts]) for key in ("rank", *keys))
    by_place = np.lexsort((order, np.nan_to_num(rank)))
    starts = changes(
        *(column[by_place] for column in (np.nan_to_num(rank), breaks.searchsorted(order), *position))
    )
    spans = np.empty(len(order), np.int64)
    spans[by_place] = starts.cumsum()
    # Within one position, the nth line of one series goes with the nth line of another.
    for own in np.split(spans, np.cumsum([len(each) for each in parts])[:-1]):
        by_span, nth = np.argsort(own, kind="stable"), np.empty(len(own), np.int64)
        nth[by_span] = index_in_run(changes(own[by_span]))
        yield own * len(order) + nth


def _joined(parts: Sequence[Series], breaks: Ints) -> Series:
    if len(parts) == 1:
        return parts[0]
    numbers = list(_row_numbers(parts, breaks))
    distinct = np.unique(np.concatenate(numbers))
    size = len(distinct)
    order, lines, shapes = (
        np.full(size, np.iinfo(np.int64).max),
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
    )
    position: dict[str, Floats] = {}
    values: dict[str, Floats] = {}
    for series, own in zip(parts, numbers, strict=True):
        rows = distinct.searchsorted(own)
        is_first = series.order < order[rows]
        for column, source in ((order, series.order), (lines, series.lines), (shapes, series.shapes)):
            column[rows[is_first]] = source[is_first]
        for table, columns in ((position, series.position), (values, series.values)):
            for key, given in columns.items():
                filled = table[key] = table[key] if key in table else absent(size)
                filled[rows] = np.where(np.isnan(filled[rows]), given, filled[rows])
    joined = replace(
        parts[0], order=order, lines=lines, shapes=shapes, position=position, values=values, means={}
    )
    return joined.take(np.argsort(order))

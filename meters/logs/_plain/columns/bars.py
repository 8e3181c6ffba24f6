"""Keeps only the last state of each progress bar."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Mask, changes, index_in_run
from meters.logs._plain.columns.series import Series, Unread
from meters.logs._plain.templates import names


def with_last_states(all_series: Sequence[Series], unread: Unread, *, final: bool) -> Iterator[Series]:
    """Unless `final`, a bar that is still being drawn is held back."""
    plain = [each for each in all_series if not each.template.is_bar]
    for series in all_series:
        if not series.template.is_bar:
            yield series
        elif any(_reports_the_same(each, series) for each in plain):
            unread.add(series, "it is a progress bar, and plain lines report the same")
        else:
            unread.add(series, "it is a progress bar, of which only the last state counts")
            yield from (each for each in _last_states(series, final) if len(each))


def _reports_the_same(plain: Series, bar: Series) -> bool:
    if plain.phase != bar.phase:
        return False
    return plain.loss is not None or (bar.loss is None and any(map(names.is_score, plain.values)))


def _last_states(series: Series, final: bool) -> Iterator[Series]:
    series = series.first_rank()
    counts, totals, epochs = series.get("bar"), series.get("bar_total"), series.get("epoch")
    starts = changes(epochs, totals)
    starts[1:] |= counts[1:] < counts[:-1]
    spans_epochs = "epoch" in series.position and _spans_epochs(series, starts)
    # A bar's label may change before it is reset, which shows the new epoch as done for an instant.
    is_stale = starts & np.append(starts[1:] & ~changes(epochs)[1:], False) & (counts == np.roll(counts, 1))
    is_stale &= any(counter.word == "epoch" for counter in series.template.counters)
    last = series.take(np.append(starts[1:], True) & ~is_stale)
    if "epoch" in series.position and series.is_train:
        # A second bar under the same heading is something else, such as Keras' `evaluate`.
        last = last.take(index_in_run(changes(last.get("epoch"))) == 0)
    is_done = last.get("bar") >= last.get("bar_total")
    is_done[:-1] = True
    has_step = "global" in series.position or ("step" in series.position and "epoch" not in series.position)
    counter = {} if has_step else {"global": last.get("bar"), "global_total": last.get("bar_total")}
    own = [word for word in ("step", "batch", "unnamed", "samples") if "epoch" in series.position]
    if series.is_train and (spans_epochs or "epoch" not in series.position):
        last = last.with_position("bar", "bar_total", *own, **counter)
        yield last if final else last.take(is_done)
        return
    yield last.take(is_done).with_position("bar", "bar_total", *own)
    if final and series.is_train:
        counter = {"batch": last.get("bar"), "batch_total": last.get("bar_total")}
        yield replace(
            last.with_position("bar", "bar_total", *own, **counter).take(~is_done), granularity="iter"
        )


def _spans_epochs(series: Series, starts: Mask) -> bool:
    """Whether one bar counts over the whole run."""
    counts = series.get("bar")
    return bool(starts[1:].any() and (np.diff(counts) >= 0).all() and (np.diff(counts)[starts[1:]] > 0).all())

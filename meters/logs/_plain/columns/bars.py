"""Keeps only the last state of each progress bar."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Mask, changes, index_in_run
from meters.logs._plain.columns.series import Series, Unread
from meters.logs._plain.templates import names

_WITHIN_EPOCH = ("step", "batch", "unnamed", "samples")
_EPOCHS = re.compile(r"(?i)\bepochs?\b")  # The label of a bar that counts them.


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
    starts = _bar_starts(series)
    if "epoch" not in series.position or _spans_epochs(series, starts):
        yield _of_whole_run(series, starts, final)
        return
    counts, epochs = series.get("bar"), series.get("epoch")
    # A bar's label may change before it is reset, which shows the new epoch as done for an instant.
    is_stale = starts & np.append(starts[1:] & ~changes(epochs)[1:], False) & (counts == np.roll(counts, 1))
    is_stale &= any(counter.word == "epoch" for counter in series.template.counters)
    ends = np.flatnonzero(np.append(starts[1:], True) & ~is_stale)
    if series.is_train:
        # A second bar under the same heading is something else, such as Keras' `evaluate`.
        ends = ends[changes(epochs[ends])]
    last, states = series.take(ends), index_in_run(starts)[ends]
    is_done = last.get("bar") >= last.get("bar_total")
    is_done[:-1] = True
    if final and len(last) > 1:  # With `leave=False` no bar is drawn as full.
        is_done[-1] |= counts[ends[-1]] >= counts[ends[:-1]].min() and states[-1] >= states[:-1].min()
    batch = {"batch": last.get("bar"), "batch_total": last.get("bar_total")}
    last = last.with_position("bar", "bar_total", *_WITHIN_EPOCH)
    yield last.take(is_done)
    if final and series.is_train:
        yield replace(last.with_position(**batch).take(~is_done), granularity="iter")


def _bar_starts(series: Series) -> Mask:
    starts, counts = changes(series.get("epoch"), series.get("bar_total")), series.get("bar")
    starts[1:] |= counts[1:] < counts[:-1]
    return starts


def _of_whole_run(series: Series, starts: Mask, final: bool) -> Series:
    """While such a bar is drawn, its earlier states stand in for the last, or `watch` would show nothing."""
    counts, has_epoch = series.get("bar"), "epoch" in series.position
    is_full = bool(counts[-1] >= series.get("bar_total")[-1])
    ends = starts if final or has_epoch or not series.is_train else starts | changes(counts)
    last = series.take(np.append(ends[1:], final or is_full))
    key = "epoch" if not has_epoch and _EPOCHS.search(" ".join(series.template.opening)) else "global"
    has_step = "global" in series.position or ("step" in series.position and not has_epoch)
    is_position = not has_step and (series.is_train or series.shares_line)
    counter = {key: last.get("bar"), f"{key}_total": last.get("bar_total")} if is_position else {}
    return last.with_position("bar", "bar_total", *(_WITHIN_EPOCH if has_epoch else ()), **counter)


def _spans_epochs(series: Series, starts: Mask) -> bool:
    """Whether one bar counts over the whole run."""
    counts = series.get("bar")
    return bool(starts[1:].any() and (np.diff(counts) >= 0).all() and (np.diff(counts)[starts[1:]] > 0).all())

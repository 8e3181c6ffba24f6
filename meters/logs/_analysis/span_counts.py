"""Sums our own records' counts, each of which covers a span or an epoch, into a running total.

An epoch record has the whole epoch, with the tail after its last log point. So the total at an iteration
record is that of the epoch records before it, and of the spans since. A count that is missing or partial is
NaN, which the sums carry on: for a span until the next epoch record, and for an epoch to the run's end.
"""

from typing import NamedTuple

import numpy as np

from meters.logs._table.table import Column, Floats, Table

_GAPS = "it lacks the records of some steps, as when it begins mid-run, or a resume didn't restore the meter"
_ONE_RANK = "its iteration records cover one rank of several; train with a process_group and sync_iters=True"


class _Spans(NamedTuple):
    """Train records, in order."""

    is_epoch: Column
    epoch: Floats
    max_epoch: Floats
    iteration: Floats
    step: Floats
    amount: Floats
    timed: Floats  # The iterations under the record's `dt`, or NaN.
    ranks: Floats
    is_partial: Column  # It covers one rank of several.

    def take(self, rows: Column) -> "_Spans":
        return _Spans(*(column[rows] for column in self))


def summed_spans(train: Table, unit: str, kept: Column, followed: Column, runs: Column) -> tuple[Floats, str]:
    """The total at each followed row, and what to say if many are NaN. `kept` has the other ranks too."""
    amount, ranks, rank, size = map(train.numbers, (unit, "ranks", "rank", "world_size"))
    with np.errstate(all="ignore"):
        timed = amount / (train.numbers(f"{unit}_per_sec") * train.numbers("dt"))
    # Earlier releases have no `world_size`, but their epoch records or other ranks' records show it.
    is_shared = (size > 1) if "world_size" in train else (rank > 0).any() | (ranks > 1).any()
    is_partial = is_shared & (ranks == 1) & ~train.has("slowest_rank")
    epoch, max_epoch, iteration, step = map(train.numbers, ("epoch", "max_epoch", "iter", "step"))
    spans = _Spans(train.is_epoch, epoch, max_epoch, iteration, step, amount, timed, ranks, is_partial)
    total = np.full(len(train), np.nan)
    for rows in np.split(np.flatnonzero(kept), np.flatnonzero(np.diff(runs[kept])) + 1):
        if (own := followed[rows]).any():
            run = spans.take(rows)
            run = run if own.all() else _with_all_ranks(run, rank[rows], size[rows]).take(own)
            total[rows[own]] = _running_total(run)
    return total, _ONE_RANK if is_partial.any() else _GAPS


def row_numbers(rows: Floats) -> Column:
    """A number for each row, which is the same for equal rows."""
    order = np.lexsort(rows.T)
    numbers = np.empty(len(rows), np.int64)
    numbers[order] = np.append(0, np.diff(rows[order], axis=0).any(1).cumsum())
    return numbers


def _with_all_ranks(spans: _Spans, rank: Floats, size: Floats) -> _Spans:
    """Where every rank has written its own record of a span, the job's count is their sum."""
    if ((spans.ranks > 1) & (spans.ranks < size)).any():
        return spans  # Over a mesh, several ranks see the same samples.
    position = row_numbers(np.nan_to_num([spans.epoch, spans.iteration, spans.step]).T)
    # A rank's record may be there twice, from before a resume and after. The last one stands.
    writer = row_numbers(np.array([position, np.nan_to_num(rank)]).T)
    last = len(writer) - 1 - np.unique(writer[::-1], return_index=True)[1]
    is_whole = spans.is_partial & (np.bincount(position[last])[position] == size)
    summed = np.bincount(position[last], spans.amount[last])[position]
    return spans._replace(
        amount=np.where(is_whole, summed, spans.amount), is_partial=spans.is_partial & ~is_whole
    )


def _running_total(spans: _Spans) -> Floats:
    is_epoch = spans.is_epoch
    segment = np.append(0, is_epoch[:-1].cumsum())  # Each ends with an epoch record, but maybe the last.
    lengths, is_broken = _span_lengths(spans)
    amount = _of_the_job(spans, lengths, segment) if spans.is_partial.any() else spans.amount
    amount = np.where((amount >= 0) & (amount < 2**53), amount, np.nan)
    is_short = ~is_epoch & _lacks_iterations(spans, lengths)
    in_spans = np.where(is_epoch, 0, np.where(is_short, np.nan, amount))
    in_segment = _sum_within(in_spans, segment)
    # No later record makes up for the tail of an epoch that has no record.
    is_broken |= (is_short | is_epoch) & _skips_epoch_record(spans)
    # An epoch record with less than its spans began later than they did.
    at_least = np.bincount(segment, np.nan_to_num(in_spans))[segment] * (1 - 1e-6)  # Event files round.
    epochs = np.where(amount < at_least, np.nan, amount)[is_epoch]
    # An epoch's record may be there twice where repeats are too common to count as resumes.
    is_repeat = (np.diff(spans.step[is_epoch]) == 0) & (np.diff(spans.epoch[is_epoch]) == 0)
    epochs[1:] -= np.where(is_repeat & (epochs[1:] > 0), epochs[:-1], 0)
    total: Floats = np.append(0, epochs.cumsum())[segment + is_epoch] + np.where(is_epoch, 0, in_segment)
    total[np.logical_or.accumulate(is_broken)] = np.nan
    return total


def _span_lengths(spans: _Spans) -> tuple[Floats, Column]:
    """The iterations since the record before, and the records before which some went uncounted for good."""
    is_epoch, step, iteration = spans.is_epoch, spans.step, spans.iteration
    follows_epoch = np.append(True, is_epoch[:-1])
    steps, epochs = np.diff(step, prepend=0), np.diff(spans.epoch, prepend=int(_counts_epochs_from_1(spans)))
    iterations = np.diff(iteration, prepend=np.nan)
    goes_on = (epochs == 0) & (iterations > 0)
    # A trainer's iteration may be several of its steps.
    stride = np.median(steps[goes_on] / iterations[goes_on]) if goes_on.any() else 1
    began_at = np.round(step - stride * iteration)  # The step at which the record's epoch began.
    # A new meter counts from 0 again. That loses nothing at an epoch's start, but does anywhere else.
    opens_epoch = (began_at >= 0) & (began_at <= step - steps)
    is_broken = np.where(follows_epoch, ~is_epoch & ~opens_epoch, (steps < 0) | (~is_epoch & (steps == 0)))
    is_broken |= goes_on & (np.abs(steps - stride * iterations) >= max(stride, 1))
    is_broken |= ~((epochs == 0) | (epochs == 1))
    is_broken |= is_epoch & follows_epoch & (epochs == 0) & (steps < 0)
    lengths = np.where(follows_epoch & (epochs > 0), iteration, steps / max(stride, 1))
    return np.where(steps > 0, np.fmin(lengths, steps), lengths), is_broken


def _counts_epochs_from_1(spans: _Spans) -> bool:
    """Whether the loop gave the meter 1 for its first epoch, which the records then call epoch 2.

    For a first record of an iteration, `_span_lengths` checks that its epoch began at step 0.
    """
    if spans.epoch[0] != 2:
        return False
    # Such a loop passes its total. One that ends there counts from 0, and was resumed with a new meter.
    if spans.is_epoch[-1] and spans.epoch[-1] == spans.max_epoch[-1]:
        return False
    # After an earlier epoch, the step would be twice the iterations of this one.
    return bool(not spans.is_epoch[0] or spans.step[0] < 1.5 * spans.timed[0] < np.inf)


def _skips_epoch_record(spans: _Spans) -> Column:
    """The records that begin an epoch, where the epoch before has no record of its own."""
    return np.append(False, ~spans.is_epoch[:-1] & (np.diff(spans.epoch) > 0))


def _lacks_iterations(spans: _Spans, lengths: Floats) -> Column:
    """Whether a span begins later than the record before it: a line is lost, or `reset` was called."""
    is_after_tail = _skips_epoch_record(spans) & (lengths > spans.iteration)
    is_timed = np.isfinite(spans.timed) & (spans.timed > 0)
    # A reduced rate is a sum over ranks, so it gives the iterations only roughly. A lost line halves them.
    slack = np.where(is_after_tail, 0.5, 0.4 * lengths)
    usual = np.median(lengths[~spans.is_epoch]) if not spans.is_epoch.all() else 0
    lacks: Column = np.where(is_timed, spans.timed < lengths - slack, lengths > usual)
    return lacks


def _of_the_job(spans: _Spans, lengths: Floats, segment: Column) -> Floats:
    """One rank's count times the ranks, if the batch is fixed and the epoch records bear that out."""
    amount = np.where(spans.is_partial, np.nan, spans.amount)
    own, ends = spans.is_partial & ~spans.is_epoch, np.flatnonzero(spans.is_epoch & ~spans.is_partial)
    if not own.any() or not len(ends) or len(set(spans.ranks[ends])) > 1:
        return amount
    ends = ends[ends > 0]
    ends, ranks = ends[own[ends - 1]], spans.ranks[ends[:1]].sum()
    tails = spans.step[ends] - spans.step[ends - 1]
    is_last = np.isin(np.arange(len(own)), ends[tails == 0] - 1)  # Their last batch may be short.
    with np.errstate(all="ignore"):
        batches = spans.amount / lengths
    batch = batches[own].max()
    in_spans = _sum_within(np.where(own, spans.amount * ranks, 0), segment)[ends]
    left, job_batch = spans.amount[ends] - in_spans, batch * ranks
    agrees = np.where(
        tails == 0, np.abs(left) < ranks, ((tails - 1) * job_batch < left) & (left <= tails * job_batch)
    )
    if not len(ends) or not agrees.all() or (batches[own & ~is_last] != batch).any():
        return amount
    amount[own] = spans.amount[own] * ranks
    amount[ends[tails == 0] - 1] += left[tails == 0]
    return amount


def _sum_within(values: Floats, segment: Column) -> Floats:
    """A cumulative sum that begins again, and forgets its NaNs, with each segment."""
    first = segment.searchsorted(np.arange(segment[-1] + 1))[segment]
    sums, gaps = np.append(0, np.nancumsum(values)), np.append(0, np.isnan(values).cumsum())
    return np.where(gaps[1:] > gaps[first], np.nan, sums[1:] - sums[first])

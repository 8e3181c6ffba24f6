"""Tells ranks from steps, and leaves out the ranks that don't know the loss."""

from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._plain.columns.series import Series

_MOST_RANKS = 2**16


def with_leading_number(series: Series) -> Series:
    """`3: ` is srun's rank, unless it keeps rising in lines that have no counter."""
    if "leading" not in series.position:
        return series
    column = series.position["leading"]
    is_step = not series.template.counters and len(column) > 2 and bool((np.diff(column) > 0).all())
    if is_step:
        return series.with_position("leading", unnamed=column)
    is_rank = "rank" not in series.position and np.nanmax(column) < _MOST_RANKS
    return series.with_position("leading", **({"rank": column} if is_rank else {}))


def without_idle_ranks(all_series: Sequence[Series]) -> Iterator[Series]:
    """Under pipeline parallelism only the last stage has the loss. The others print a constant."""
    varying, constant = set[float](), set[float]()
    for series in all_series:
        if "rank" in series.position and series.loss is not None:
            ranks, first, rank_of_row = np.unique(series.get("rank"), return_index=True, return_inverse=True)
            differs = (series.loss != series.loss[first][rank_of_row]) | np.isinf(series.loss)
            varying.update(ranks[rank_of_row[differs]].tolist())
            constant.update(ranks[np.bincount(rank_of_row) > 1].tolist())
    idle = list(constant - varying) if varying else []
    for series in all_series:
        kept = series.take(~np.isin(series.get("rank"), idle)) if idle else series
        if len(kept):
            yield kept

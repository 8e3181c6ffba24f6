"""Scores and 0/1 targets, as the metrics that keep them take them in and rank them."""

from collections.abc import Iterator

import numpy as np

from meters._runtime import arrays
from meters._runtime.arrays import Array, HostArray

# Classes at a time, and 16 times as many rows: a plain transpose misses the cache at each element.
_TILE = 64


def split_targets(labels: Array) -> tuple[Array, Array]:
    """Which labels are 1, and how many are neither 0 nor 1. Both stay on the labels' device."""
    if not arrays.is_pending(labels):
        labels = arrays.to_numpy(labels)
        positive = labels == 1
        return positive, np.count_nonzero(labels) - np.count_nonzero(positive)
    positive = labels == 1
    return positive, ((labels != 0) & ~positive).sum()


def check_targets(others: int) -> None:
    if others:
        raise ValueError(f"labels must be 0 or 1, but {others} of them are something else")


def check_multi_label(preds: Array, labels: Array) -> None:
    if preds.ndim != 2 or tuple(labels.shape) != tuple(preds.shape):
        raise ValueError(
            f"labels has shape {tuple(labels.shape)} and preds {tuple(preds.shape)}; "
            "pass both as (samples, classes), with labels of 0 and 1"
        )


def as_floats(scores: HostArray) -> HostArray:
    return scores if scores.dtype.kind == "f" else scores.astype(np.float64)


def by_class(matrix: HostArray) -> Iterator[HostArray]:
    """The columns, each as a contiguous copy that the caller may change."""
    for first in range(0, matrix.shape[1], _TILE):
        part = matrix[:, first : first + _TILE]
        columns = np.empty(part.shape[::-1], part.dtype)
        for row in range(0, len(part), 16 * _TILE):
            columns[:, row : row + 16 * _TILE] = part[row : row + 16 * _TILE].T
        yield from columns


def precisions(scores: HostArray, hits: HostArray) -> HostArray:
    """The precision at each hit, from the lowest score up. `hits` are the scores that are right.

    Equal scores are retrieved together. A NaN is never rewarded: on a hit it is never retrieved, and
    anywhere else it is retrieved first. Sorts both arrays in place.
    """
    scores.sort()
    hits.sort()
    found = int(hits.searchsorted(np.nan))  # NaNs sort last.
    retrieved = len(scores) - (len(hits) - found) - scores.searchsorted(hits[:found])
    result: HostArray = (found - hits.searchsorted(hits[:found])) / retrieved
    return result


def mean_average_precision(scores: HostArray, positive: HostArray) -> float | None:
    each = []
    for column, is_hit in zip(by_class(scores), by_class(positive), strict=True):
        if len(hits := column[is_hit]):
            each.append(precisions(column, hits).sum() / len(hits))
    return float(np.mean(each)) if each else None

"""The tuned code: how many classes beat the label, without a sort.

A row's rank is that number, so the row is in the top k when its rank is below k. Equal scores rank by class
index, a NaN beats every number, and a label whose own score is NaN is beaten by all classes.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from meters._runtime.arrays import Array, HostArray, loaded_torch, to_numpy

_HOST_BLOCK = 2**18  # Scores at a time: a block stays in the cache between the passes over it.
_LONG_ROW = 3000  # From here on a few calls per row cost less than copying rows together.
_DEVICE_BLOCK = 2**24  # Bounds the temporaries, which for a language model would take gigabytes.


def blocks(preds: Array, labels: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Views of whole rows, in order, with at most `most` scores or one row each. Nothing is copied."""
    size = math.prod(preds.shape)
    if size <= most or (preds.ndim == 2 and len(preds) == 1):
        yield preds, labels
    elif (step := most * len(preds) // size) or preds.ndim == 2:
        for start in range(0, len(preds), step or 1):
            yield preds[start : start + (step or 1)], labels[start : start + (step or 1)]
    else:
        for index in range(len(preds)):
            yield from blocks(preds[index], labels[index], most)


def device_blocks(preds: Any, labels: Any) -> Iterator[tuple[Any, Any]]:
    return blocks(preds, labels, _DEVICE_BLOCK)


def host_ranks(preds: Array, labels: HostArray) -> HostArray:
    """Flat ranks for `(..., C)` scores on the CPU, and `(...)` labels that are all in range."""
    if type(preds) is np.ndarray and preds.ndim == 2 and preds.size <= _HOST_BLOCK:
        return _block_ranks(preds, labels)
    rank: Callable[[HostArray, HostArray], HostArray] = _block_ranks
    if type(preds) is not np.ndarray and preds.dtype is loaded_torch().bfloat16:
        rank, preds = _bfloat16_ranks, preds.view(loaded_torch().int16).numpy()
    # Other narrow floats are still tensors, and widen block by block.
    ranks = [
        rank(to_numpy(scores).reshape(-1, preds.shape[-1]), own.reshape(-1))
        for scores, own in blocks(preds, labels, _HOST_BLOCK)
    ]
    return ranks[0] if len(ranks) == 1 else np.concatenate(ranks)


def _bfloat16_ranks(bits: HostArray, labels: HostArray) -> HostArray:
    """Against a positive number, floats compare as their bits do, so only the other rows need widening."""
    # A NaN with its sign set would look like a low score.
    has_low_nan = np.maximum.reduce(bits.view(np.uint16), None, initial=0) > 0xFF80
    own = bits.take(_row_starts(*bits.shape) + labels)
    others = ((own <= 0) | (own > 0x7F80)).nonzero()[0]  # Above infinity are the NaNs.
    if has_low_nan or 2 * len(others) >= len(bits):
        return _block_ranks(_widened(bits), labels)
    ranks = _block_ranks(bits, labels)
    if len(others):
        ranks[others] = _block_ranks(_widened(bits[others]), labels[others])
    return ranks


def _widened(bits: HostArray) -> HostArray:
    """A bfloat16 is the upper half of a float32."""
    wide: HostArray = np.left_shift(bits, 16, dtype=np.int32)
    return wide.view(np.float32)


def _block_ranks(preds: HostArray, labels: HostArray) -> HostArray:
    rows, classes = preds.shape
    ranks = np.zeros(rows, np.int64)
    # argmax is the fastest pass that NumPy has, and it settles every row that is right.
    missed, nans = preds.argmax(1) != labels, 0
    own = preds.take(_row_starts(rows, classes) + labels)
    if rows and math.isnan(own.item(own.argmax())):  # argmax stops at a NaN.
        missed |= own != own
        nans = int(np.count_nonzero(own != own))
    wrong = missed.nonzero()[0]
    if classes >= _LONG_ROW:
        for row in wrong.tolist():
            scores, label, score = preds[row], labels[row], own[row]
            before, after = scores[:label] < score, scores[label:] <= score
            ranks[row] = classes - np.count_nonzero(before) - np.count_nonzero(after)
    elif len(wrong):
        # Repeated, since NumPy compares two whole arrays faster than it broadcasts.
        scores, own = preds.take(wrong, 0), own[wrong].repeat(classes).reshape(-1, classes)
        ranks[wrong] = classes - _count_by_row(scores <= own)
        # A label equals itself, so there is a tie only where there are more matches than labels.
        equal = scores == own
        if np.count_nonzero(equal) > len(wrong) - nans:
            row, column = np.divmod(equal.ravel().nonzero()[0], classes)
            row = wrong[row]
            ranks += np.bincount(row[column < labels[row]], minlength=rows)
    return ranks


@lru_cache(maxsize=8)
def _row_starts(rows: int, classes: int) -> HostArray:
    """Flat indices, which cost less than pairs of them."""
    return np.arange(rows) * classes


def _count_by_row(flags: HostArray) -> HostArray:
    """Several times faster than `flags.sum(1)`, which widens every flag to 64 bits."""
    counts: HostArray = np.add.reduce(flags.view(np.uint8), 1, np.uint16)
    return counts


def device_behind(preds: Any, labels: Any) -> Any:
    """The number of classes less the rank, for one block and int64 labels, by operations that never wait."""
    torch, classes = loaded_torch(), preds.shape[-1]
    # Clamped: an index out of range would end the process with a device-side assert.
    label = labels.clamp(0, classes - 1).unsqueeze(-1)
    own, behind = preds.gather(-1, label), None
    for first in range(0, classes, _DEVICE_BLOCK):
        scores = preds[..., first : first + _DEVICE_BLOCK]
        is_before = torch.arange(first, first + scores.shape[-1], device=preds.device) < label
        counts = torch.where(is_before, scores < own, scores <= own).sum(-1)
        behind = counts if behind is None else behind + counts
    return behind

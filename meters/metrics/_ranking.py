"""The tuned code: how many classes beat the label, without a sort.

A row's rank is that number, so the row is in the top k when its rank is below k. Equal scores rank by class
index, a NaN beats every number, and a label whose own score is NaN is beaten by all classes.
"""

import math
from typing import Any

import numpy as np

from meters._runtime.arrays import Array, HostArray, loaded_torch, to_numpy

_HOST_BLOCK = 2**17  # Scores at a time: a block stays in the cache between the passes over it.
_LONG_ROW = 3000  # From here on a few calls per row cost less than copying rows together.
_DEVICE_BLOCK = 2**25  # Bounds the temporaries, which for a language model would take gigabytes.


def host_ranks(preds: Array, labels: HostArray) -> HostArray:
    """Ranks for `(N, C)` scores on the CPU, and `(N,)` labels that are all in range."""
    rows, classes = preds.shape
    step = max(1, _HOST_BLOCK // classes)
    if rows <= step:
        return _block_ranks(to_numpy(preds), labels)
    if preds.itemsize >= 4:
        preds = to_numpy(preds)  # A view, and NumPy slices faster. Narrow floats widen block by block.
    blocks = (slice(start, start + step) for start in range(0, rows, step))
    return np.concatenate([_block_ranks(to_numpy(preds[block]), labels[block]) for block in blocks])


def _block_ranks(preds: HostArray, labels: HostArray) -> HostArray:
    rows, classes = preds.shape
    ranks = np.zeros(rows, np.int64)
    own = preds[np.arange(rows), labels]
    # argmax is the fastest pass that NumPy has, and it settles every row that is right.
    missed, nans = preds.argmax(1) != labels, 0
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
        scores, own = preds.take(wrong, 0), own.take(wrong)[:, None]
        behind = _count_by_row(scores <= own)
        # A label equals itself, so there is a tie only where there are more matches than labels.
        equal = scores == own
        if np.count_nonzero(equal) > len(wrong) - nans:
            labels = labels.take(wrong)
            tied = (equal.argmax(1) < labels).nonzero()[0]
            before = np.arange(classes, dtype=np.int16) < labels[tied, None].astype(np.int16)
            behind[tied] -= _count_by_row(equal[tied] & before)
        ranks[wrong] = classes - behind
    return ranks


def _count_by_row(flags: HostArray) -> HostArray:
    """Several times faster than `flags.sum(1)`, which widens every flag to 64 bits."""
    counts: HostArray = np.add.reduce(flags.view(np.uint8), 1, np.uint16)
    return counts


def device_ranks(preds: Any, labels: Any) -> Any:
    """The same for tensors of shapes `(N, ..., C)` and `(N, ...)`, by operations that never wait."""
    torch = loaded_torch()
    classes = torch.arange(preds.shape[-1], device=preds.device)
    step = max(1, _DEVICE_BLOCK * len(preds) // max(1, preds.numel()))
    ranks = []
    for scores, label in zip(preds.split(step), labels.unsqueeze(-1).split(step), strict=True):
        own = scores.gather(-1, label)
        behind = torch.where(classes < label, scores < own, scores <= own)
        ranks.append(len(classes) - behind.sum(-1, dtype=torch.int32))
    return ranks[0] if len(ranks) == 1 else torch.cat(ranks)

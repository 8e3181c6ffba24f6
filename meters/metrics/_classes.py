"""Scores and class labels, checked and turned into ranks. The top-k metrics share this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from meters._runtime import devices
from meters._runtime.arrays import Array, HostArray, beside, is_float, is_pending, loaded_torch, to_numpy
from meters.metrics._ranking import device_ranks, host_ranks

IGNORED = -1  # The rank of a row that doesn't count.
_SOFT_SUM_LIMIT = 1.5


class Ranked(NamedTuple):
    ranks: Array  # One for each row, flat.
    classes: int
    faults: Any = None  # On a device: the numbers of bad labels and of bad soft rows, to be read later.


def rank_labels(preds: Array, labels: Array, ignore_index: int | None, head: str = "") -> Ranked:
    """Where each label stands among its row's scores. `head` follows the arguments' names in errors."""
    soft = check_shapes(preds, labels, head)
    if is_pending(preds):
        return _rank_on_device(preds, beside(labels, preds), soft, ignore_index)
    if is_pending(labels):
        return _rank_on_device(beside(preds, labels), labels, soft, ignore_index)

    classes = preds.shape[-1]
    labels = hard_labels(to_numpy(labels), head) if soft else to_numpy(labels).astype(np.int64, copy=False)
    if preds.ndim > 2:
        preds, labels = preds.reshape(-1, classes), labels.reshape(-1)
    if not len(labels) or all_count(labels, classes, ignore_index):
        return Ranked(host_ranks(preds, labels), classes)
    ignored = labels == ignore_index
    check_in_range(labels[~ignored], classes, head)
    ranks = host_ranks(preds, np.where(ignored, 0, labels))
    return Ranked(np.where(ignored, IGNORED, ranks), classes)


def all_count(labels: HostArray, classes: int, ignore_index: int | None) -> bool:
    """Whether these int64 labels are all in range, and none can be ignored."""
    # Seen as unsigned, a negative label is huge, so one pass checks both ends.
    unsigned = labels.view(np.uint64)
    return bool(unsigned.item(unsigned.argmax()) < classes) and (ignore_index is None or ignore_index < 0)


def check_in_range(labels: HostArray, classes: int, head: str = "") -> None:
    if len(bad := labels[(labels < 0) | (labels >= classes)]):
        raise _out_of_range(f"labels{head} holds {bad[0]}", classes)


def hard_labels(soft: HostArray, head: str = "") -> HostArray:
    sums = soft.sum(-1, dtype=np.float64)
    if len(bad := sums[~(sums <= _SOFT_SUM_LIMIT)]):
        raise _not_soft(f"a row of labels{head} sums to {bad[0]:g}")
    hard: HostArray = soft.argmax(-1)
    return hard


def count_misses(ranked: Ranked, ks: Sequence[int]) -> Array:
    """The two fault counts, the rows that count, and the rows outside each top k that there is."""
    ranks, ks = ranked.ranks, [k for k in ks if k <= ranked.classes]
    if ranked.faults is None:
        return [0, 0, *[int(np.count_nonzero(ranks >= k)) for k in (0, *ks)]]
    return loaded_torch().stack([*ranked.faults, *[(ranks >= k).sum() for k in (0, *ks)]])


def read_misses(counts: Array, classes: int, head: str = "") -> list[int]:
    """Raise for the faults that `count_misses` counted on a device, and return its other numbers."""
    bad_labels, bad_rows, *rest = counts if type(counts) is list else counts.tolist()
    if bad_rows:
        raise _not_soft(f"{bad_rows} rows of labels{head} sum to more than {_SOFT_SUM_LIMIT}, or to NaN")
    if bad_labels:
        raise _out_of_range(f"labels{head} holds {bad_labels} values out of range", classes)
    return rest


def check_shapes(preds: Array, labels: Array, head: str = "") -> bool:
    """Return whether the labels are soft."""
    shape, given = tuple(preds.shape), tuple(labels.shape)
    if len(shape) < 2 or not shape[-1]:
        raise ValueError(f"preds{head} has shape {shape}; pass a score for each class, as (samples, classes)")
    if given == shape[:-1]:
        if is_float(labels) and 0 not in given:
            raise ValueError(f"labels{head} has dtype {labels.dtype}; pass class indices as integers")
        return False
    if given == shape and shape[-1] > 1:
        return True
    advice = f"pass labels of shape {shape[:-1]}"
    if len(shape) > 2 and given == (shape[0], *shape[2:]):
        advice = "classes are the last axis, so pass preds.movedim(1, -1)"
    elif shape[-1] == 1:
        advice = "for one score a sample, use metrics=[Binary()]"
    raise ValueError(f"labels{head} has shape {given} and preds{head} {shape}; {advice}")


def _rank_on_device(preds: Any, labels: Any, soft: bool, ignore_index: int | None) -> Ranked:
    torch, classes = loaded_torch(), preds.shape[-1]
    devices.note_use(preds.device.type)
    if soft:
        bad_rows = (~(labels.sum(-1, dtype=torch.float32) <= _SOFT_SUM_LIMIT)).sum()
        labels = (labels.byte() if labels.dtype is torch.bool else labels).argmax(-1)
    else:
        labels = labels.long()
        bad_rows = labels.new_zeros(())
    # Clamped: an index out of range would end the process with a device-side assert.
    safe = labels.clamp(0, classes - 1)
    ranks, bad = device_ranks(preds, safe), safe != labels
    if ignore_index is not None:
        ignored = labels == ignore_index
        ranks, bad = ranks.masked_fill(ignored, IGNORED), bad & ~ignored
    return Ranked(ranks.reshape(-1), classes, (bad.sum(), bad_rows))


def _out_of_range(found: str, classes: int) -> ValueError:
    return ValueError(f"{found}, but preds has {classes} classes; labels go from 0 to {classes - 1}")


def _not_soft(found: str) -> ValueError:
    return ValueError(f"{found}, but a soft label sums to 1; for multi-label data, use metrics=[MeanAP()]")

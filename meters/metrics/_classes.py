"""Scores and class labels, checked and turned into ranks. The top-k metrics share this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from meters._runtime.arrays import Array, HostArray, beside, is_float, is_pending, loaded_torch, to_numpy
from meters.metrics._ranking import device_behind, device_blocks, host_ranks

IGNORED = -1  # The rank of a row that doesn't count.
_SOFT_SUM_LIMIT = 1.5
_SMALL = 2**14
_INT64 = np.dtype(np.int64)


def is_small(preds: Array, labels: Array, ignore_index: int | None) -> bool:
    """Whether this is a good batch of `(N, C)` scores on the host, which costs less to copy than to rank."""
    return (
        type(preds) is type(labels) is np.ndarray
        and preds.ndim == 2
        and 0 < preds.size <= _SMALL
        and labels.shape == preds.shape[:1]
        and labels.dtype == _INT64
        and _all_count(labels, preds.shape[1], ignore_index)
    )


def measure_ranks(preds: Array, labels: Array, ignore_index: int | None, head: str = "") -> list[Any]:
    """Where each label stands among its row's scores, for `read_ranks`. In errors, `head` follows the names.

    A device only ranks. Every further step would be a kernel launch, and is left to the host.
    """
    soft, classes = check_shapes(preds, labels, head), preds.shape[-1]
    if is_pending(preds) or is_pending(labels):
        parts = [_rank_block(*block, soft) for block in device_blocks(*on_one_device(preds, labels))]
        if len(parts) == 1:
            return [classes, *parts[0]]
        return [
            classes,
            *(loaded_torch().cat([part.reshape(-1) for part in each]) for each in zip(*parts, strict=True)),
        ]
    labels = hard_labels(to_numpy(labels), head) if soft else np.asarray(labels, np.int64)
    if _all_count(labels, classes, ignore_index):
        return [classes, host_ranks(preds, labels)]
    ignored = labels == ignore_index
    check_in_range(labels[~ignored], classes, head)
    ranks = host_ranks(preds, np.where(ignored, 0, labels))
    return [classes, np.where(ignored.reshape(-1), IGNORED, ranks)]


def read_ranks(measured: Sequence[Any], ignore_index: int | None, head: str = "") -> HostArray:
    """Each row's rank, flat. The labels that a device ranked are checked only here."""
    if len(measured) == 2:
        ranks: HostArray = measured[1]
        return ranks
    classes, behind, labels, *soft_sums = measured
    for sums in soft_sums:
        _check_soft(sums, head)
    ignored = labels == ignore_index
    check_in_range(labels[~ignored], classes, head)
    return np.where(ignored, IGNORED, classes - behind).reshape(-1)


def count_misses(ranks: HostArray, ks: HostArray) -> list[int]:
    """The rows outside each top k. Those outside the top 0 are all the rows that count. Sorts `ranks`."""
    ranks.sort()
    return [len(ranks) - inside for inside in ranks.searchsorted(ks).tolist()]


def count_on_device(preds: Any, labels: Any, ignore_index: int | None, ks: Sequence[int]) -> Any:
    """For many rows: the numbers of bad labels and of bad soft rows, and what `count_misses` gives."""
    torch, classes, soft, total = loaded_torch(), preds.shape[-1], check_shapes(preds, labels), 0
    for block in device_blocks(*on_one_device(preds, labels)):
        behind, hard, *sums = _rank_block(*block, soft)
        counts = hard.new_ones((), dtype=torch.bool) if ignore_index is None else hard != ignore_index
        bad_labels = (counts & (hard.clamp(0, classes - 1) != hard)).sum()
        bad_rows = (~(sums[0] <= _SOFT_SUM_LIMIT)).sum() if soft else hard.new_zeros(())
        misses = [(counts & (behind <= classes - k)).sum() for k in ks]
        total = total + torch.stack([bad_labels, bad_rows, *misses])
    return total


def read_counts(counts: HostArray, classes: int) -> list[int]:
    """Raise for the faults that `count_on_device` found, and return its other numbers."""
    bad_labels, bad_rows, *rest = counts.tolist()
    if bad_rows:
        raise _not_soft(f"{bad_rows} rows of labels sum to more than {_SOFT_SUM_LIMIT}, or to NaN")
    if bad_labels:
        raise _out_of_range(f"labels holds {bad_labels} values out of range", classes)
    return list(rest)


def on_one_device(preds: Array, labels: Array) -> tuple[Any, Any]:
    return (preds, beside(labels, preds)) if is_pending(preds) else (beside(preds, labels), labels)


def _rank_block(preds: Any, labels: Any, soft: bool) -> list[Any]:
    if not soft:
        labels = labels.long()
        return [device_behind(preds, labels), labels]
    hard = (labels.byte() if labels.dtype is loaded_torch().bool else labels).argmax(-1)
    return [device_behind(preds, hard), hard, labels.sum(-1, dtype=loaded_torch().float32)]


def _all_count(labels: HostArray, classes: int, ignore_index: int | None) -> bool:
    """Whether these int64 labels are all in range, and none can be ignored."""
    if ignore_index is not None and ignore_index >= 0:
        return False
    if labels.ndim == 1 and 0 < len(labels) <= 64:  # So few are read faster than NumPy is called.
        numbers = labels.tolist()
        numbers.sort()
        return bool(numbers[0] >= 0 and numbers[-1] < classes)
    # Seen as unsigned, a negative label is huge, so one pass checks both ends.
    return not labels.size or bool(labels.view(np.uint64).max() < classes)


def check_in_range(labels: HostArray, classes: int, head: str = "") -> None:
    if len(bad := labels[(labels < 0) | (labels >= classes)]):
        raise _out_of_range(f"labels{head} holds {bad[0]}", classes)


def hard_labels(soft: HostArray, head: str = "") -> HostArray:
    _check_soft(soft.sum(-1, dtype=np.float64), head)
    hard: HostArray = soft.argmax(-1)
    return hard


def _check_soft(sums: HostArray, head: str) -> None:
    if len(bad := sums[~(sums <= _SOFT_SUM_LIMIT)]):
        raise _not_soft(f"a row of labels{head} sums to {bad[0]:g}")


def check_shapes(preds: Array, labels: Array, head: str = "") -> bool:
    """Return whether the labels are soft."""
    shape, given = preds.shape, labels.shape
    if given == shape[:-1] and given and shape[-1] and not is_float(labels):
        return False
    shape, given = tuple(shape), tuple(given)
    if len(shape) < 2 or not shape[-1]:
        raise ValueError(f"preds{head} has shape {shape}; pass a score for each class, as (samples, classes)")
    if given == shape[:-1]:
        if 0 not in given:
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


def _out_of_range(found: str, classes: int) -> ValueError:
    return ValueError(f"{found}, but preds has {classes} classes; labels go from 0 to {classes - 1}")


def _not_soft(found: str) -> ValueError:
    return ValueError(f"{found}, but a soft label sums to 1; for multi-label data, use metrics=[MeanAP()]")

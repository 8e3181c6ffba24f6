"""The best epoch of each val set in a log."""

from typing import NamedTuple

import numpy as np

from meters.logs._store import Store
from meters.logs._table import Column, Table
from meters.schemas._patterns import is_percent

# The main keys of our metrics.
_MAINS = ("min_top1_err", "max_top1_acc", "max_map", "max_f1")
# For logs that don't say which key decides, in order of preference.
_USUAL = (
    *_MAINS,
    "max_acc1",
    "max_accuracy/top1",
    "max_accuracy_top-1",
    "max_bbox_mAP",
    "max_coco/bbox_mAP",
    "max_bbox/AP",
    "max_mIoU",
    "min_loss",
)


class Best(NamedTuple):
    name: str | None  # Of the val set.
    key: str
    value: float
    row: int


def val_table(store: Store, file: int | None = None) -> Table:
    """pycls calls validation `test`, so test epochs serve where there is no val."""
    return Table(store, ["val_epoch"], file) or Table(store, ["test_epoch"], file)


def val_sets(table: Table) -> dict[str | None, Column]:
    """The rows, split by the name of their val set."""
    sets: dict[str | None, list[int]] = {}
    for row, name in enumerate(table.objects("name")):
        sets.setdefault(None if name is None else str(name), []).append(row)
    return {name: np.array(each) for name, each in sets.items()}


def bests(table: Table) -> list[Best]:
    found, nonfinite = [], table.nonfinite()
    kept = {
        key: table.numbers(key) for key in table.keys if key.startswith(("min_", "max_")) and key[4:] in table
    }
    usual = [followed for followed in _USUAL if followed[4:] in table]
    numbers = {followed[4:]: table.numbers(followed[4:]) for followed in (*kept, *usual)}
    is_best, best_by = table.numbers("is_best"), table.objects("best_by")
    for name, own in val_sets(table).items():
        fitting = [key for key in kept if _explains(is_best[own], numbers[key[4:]][own], kept[key][own])]
        fitting.sort(key=_preference)
        stated = [key for key in kept if key == best_by[own[-1]]]
        for followed in (*stated, *fitting, *usual):
            key = followed[4:]
            values = numbers[key][own]
            if key in nonfinite:
                values = np.where(nonfinite[key][own] > 0, np.nan, values)
            if not np.isnan(values).all():
                index = np.nanargmin(values if followed.startswith("min_") else -values)
                found.append(Best(name, key, float(values[index]), int(own[index])))
                break
    return found


def _explains(is_best: Column, values: Column, so_far: Column) -> bool:
    """Whether `is_best` is true just where this key set a new best."""
    if np.isnan(is_best).any() or np.isnan(so_far).all():
        return False
    changed = (so_far[1:] != so_far[:-1]) & (values[1:] == so_far[1:])
    return bool((values == so_far)[is_best == 1].all() and (is_best[1:] == 1)[changed].all())


def _preference(followed: str) -> int:
    """Among keys that all explain `is_best`: one that no metric keeps was asked for, and so comes first."""
    if followed in _MAINS:
        return 1
    return 2 if is_percent(followed) or followed == "max_auc" else 0

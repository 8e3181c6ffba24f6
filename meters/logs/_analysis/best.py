"""The best epoch of each val set in a log."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from meters._health.finding import loss_key
from meters.logs._table.table import Column, Table
from meters.schemas._patterns import is_percent

# The main keys of our metrics.
_METRIC_MAIN_KEYS = ("min_top1_err", "max_top1_acc", "max_map", "max_f1")
# For logs that don't name their best key, in order of preference. Each name may have a prefix.
_COMMON_METRICS = (
    ("min", "top_?1_err(?:or)?"),
    ("max", "top[-_]?1(?:_acc(?:uracy)?)?|acc@?1"),
    ("max", "acc|accuracy"),
    ("max", "m(?:ean)?_?iou"),
    ("max", r"map_?(?:50-95|0\.5:0\.95)\([MP]\)"),  # Ultralytics' masks or poses, before its boxes.
    ("max", r"map_?(?:50-95|0\.5:0\.95)(?:\(B\))?"),
    ("max", "bbox[/_]m?ap"),
    ("max", "m?ap"),
    ("max", "f1(?:[-_](?:score|macro))?"),
    ("max", "(?:sacre)?bleu"),
    ("min", "wer"),
    ("max", "prec@?1"),
    ("max", "bleu[-_@]?4"),
)
# These serve only where there is no loss either.
_RARER_METRICS = (("min", "ppl|perplexity"), ("max", "dice"), ("max", "psnr"), ("max", "reward"))


@cache
def _pattern(names: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)(.*[/_.])?(?:{names})(?: ?\(%\))?")


_ANY_METRIC = _pattern("|".join(names for _, names in (*_COMMON_METRICS, *_RARER_METRICS)))


class BestEpoch(NamedTuple):
    name: str | None  # Of the val set.
    key: str
    value: float
    row: int
    is_lowest: bool


def val_sets(table: Table, rows: Column) -> dict[str | None, Column]:
    """The indices of the rows selected by the mask, by the name of their val set."""
    if "name" not in table:
        return {None: np.flatnonzero(rows)} if rows.any() else {}
    sets: dict[str | None, list[int]] = {}
    for row, name in zip(np.flatnonzero(rows).tolist(), table.objects("name")[rows], strict=True):
        sets.setdefault(None if name is None else str(name), []).append(row)
    return {name: np.array(each) for name, each in sets.items()}


def default_criteria(keys: Iterable[str]) -> Iterator[str]:
    """The usual criteria that these keys allow, such as `max_accuracy`, best first."""
    metrics, others = _default_criteria(keys)
    return chain(metrics, others)


def _default_criteria(keys: Iterable[str]) -> tuple[list[str], list[str]]:
    """Those by a common metric; and the loss, with what comes after it."""
    keys = [key for key in keys if not key.startswith(("min_", "max_", "best_", "train_"))]
    known = list(filter(_ANY_METRIC.fullmatch, keys))  # One pass, since there may be keys for each class.
    loss = loss_key(keys)
    return _criteria(_COMMON_METRICS, known), [
        *([f"min_{loss}"] if loss else []),
        *_criteria(_RARER_METRICS, known),
    ]


def _criteria(metrics: Iterable[tuple[str, str]], keys: list[str]) -> list[str]:
    criteria = []
    for best, names in metrics:
        matches = sorted(filter(None, map(_pattern(names).fullmatch, keys)), key=lambda match: bool(match[1]))
        criteria += [f"{best}_{match[0]}" for match in matches]
    return criteria


def find_bests(table: Table, rows: Column) -> list[BestEpoch]:
    """Each val set's best among the masked rows. Sets whose log names the criterion come first."""
    finder, best_by, found = _BestFinder(table), table.objects("best_by"), []
    for name, set_rows in val_sets(table, rows).items():
        stated = best_by[set_rows[-1]]
        is_stated = type(stated) is str and stated[:4] in ("min_", "max_")
        first = [stated] if is_stated else finder.running_bests(set_rows)
        best = next(finder.bests(name, set_rows, first), None) or finder.by_default(name, set_rows)
        if best is not None:
            found.append((not is_stated, best))
    return [best for _, best in sorted(found, key=lambda each: each[0])]


class _BestFinder:
    def __init__(self, table: Table) -> None:
        self._table, self._numbers = table, _ColumnCache(table)

    def bests(self, name: str | None, rows: Column, criteria: Iterable[str]) -> Iterator[BestEpoch]:
        """By each of the criteria for which the set has a value."""
        for criterion in criteria:
            key, is_lowest = criterion[4:], criterion.startswith("min_")
            values = self._numbers[key][rows]
            is_known = ~np.isnan(values)
            if key in self._table.nonfinite:
                is_known &= self._table.nonfinite[key][rows] == 0
            if len(values := values[is_known]):
                index = values.argmin() if is_lowest else values.argmax()
                yield BestEpoch(name, key, float(values[index]), int(rows[is_known][index]), is_lowest)

    def running_bests(self, rows: Column) -> list[str]:
        """The log's own `min_` and `max_` keys that agree with its `is_best`."""
        numbers = self._numbers
        fitting = [
            key
            for key in self._running_keys
            if _matches_is_best(numbers["is_best"][rows], numbers[key[4:]][rows], numbers[key][rows])
        ]
        return sorted(fitting, key=_preference)

    def by_default(self, name: str | None, rows: Column) -> BestEpoch | None:
        """A score that never rose above 0 gives way to one that did, as a mask model's box AP does.

        It doesn't give way to the loss: a run that learned nothing must stay comparable with its sweep.
        """
        metrics, others = self._defaults
        first = None
        for best in self.bests(name, rows, metrics):
            if best.is_lowest or best.value != 0:
                return best
            first = first or best
        return first or next(self.bests(name, rows, others), None)

    @cached_property
    def _running_keys(self) -> list[str]:
        return [
            key for key in self._table.keys if key.startswith(("min_", "max_")) and key[4:] in self._table
        ]

    @cached_property
    def _defaults(self) -> tuple[list[str], list[str]]:
        return _default_criteria(self._table.keys)


class _ColumnCache(dict[str, Column]):
    """Each column is read once, however many val sets there are."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __missing__(self, key: str) -> Column:
        return self.setdefault(key, self._table.numbers(key))


def _matches_is_best(is_best: Column, values: Column, so_far: Column) -> bool:
    """Whether `is_best` is true exactly where this key set a new best."""
    if np.isnan(is_best).any() or np.isnan(so_far).all():
        return False
    changed = (so_far[1:] != so_far[:-1]) & (values[1:] == so_far[1:])
    return bool((values == so_far)[is_best == 1].all() and (is_best[1:] == 1)[changed].all())


def _preference(criterion: str) -> int:
    """A sort key for criteria that all match `is_best`. One that no metric adds was the user's choice."""
    if criterion in _METRIC_MAIN_KEYS:
        return 1
    return 2 if is_percent(criterion) or criterion == "max_auc" else 0

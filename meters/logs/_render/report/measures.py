"""What runs can be compared by, besides their first val set. Each measure stands in for the runs' bests."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from meters._health.finding import loss_key
from meters.logs._analysis.best import val_sets
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.summary import BestData, best_epochs

Entries = list[RunEntry]

LAST_LOSS = "last training loss"
_MAX_SETS = 6  # Each has a sentence and a table.


def by_val_set(runs: Sequence[Contents], entries: Sequence[RunEntry]) -> list[Entries]:
    """The runs by their main val set, and then by each other set that several have.

    A run's main set is the one that most runs list first, since runs may log the same sets in any order.
    """
    bests = [
        {best["name"]: (best, own.is_lowest) for best, own in zip(best_epochs(run), run.bests, strict=True)}
        for run in runs
    ]
    firsts = Counter(next(iter(each)) for each in bests if each)
    order = {name: (count, -place) for place, (name, count) in enumerate(firsts.items())}
    main = [each.pop(max(each, key=lambda name: order.get(name, (0, 0)))) if each else None for each in bests]
    others = Counter(name for each in bests for name in each).most_common(_MAX_SETS)
    measures = [main, *([each.get(name) for each in bests] for name, count in others if count > 1)]
    return [list(map(_with_best, entries, measure)) for measure in measures]


def by_last_loss(runs: Sequence[Contents], entries: Sequence[RunEntry]) -> Entries:
    return [
        _with_best(entry, _result(None, LAST_LOSS, last_loss(run), True))
        for run, entry in zip(runs, entries, strict=True)
    ]


def by_test_set(runs: Sequence[Contents], entries: Sequence[RunEntry]) -> list[Entries]:
    """The runs by each test set's last pass, under the key of their best val pass."""
    results = [dict(_test_results(run, entry)) for run, entry in zip(runs, entries, strict=True)]
    names = Counter(name for each in results for name in each).most_common(_MAX_SETS)
    return [
        [_with_best(entry, each.get(name)) for entry, each in zip(entries, results, strict=True)]
        for name, _ in names
    ]


def last_loss(run: Contents) -> float:
    """An epoch's mean if the log ends with one. NaN if there is none, or if it wasn't finite."""
    table = run.table("train_iter", "train_epoch")
    key = loss_key(table.keys) or ""
    rows = np.flatnonzero(table.has(key) & run.restarts.current[table.order])
    return table.numbers_at(int(rows[-1]), [key])[key] if len(rows) else np.nan


def _test_results(run: Contents, entry: RunEntry) -> Iterator[tuple[str, tuple[BestData, bool] | None]]:
    table = run.table("test_epoch")
    if entry.best and "val_epoch" in run.store.counts:
        key = entry.best["key"]
        for name, rows in val_sets(table, run.restarts.current[table.order]).items():
            label = f"test {name or ''}".strip()
            yield (
                label,
                _result(label, key, table.numbers_at(int(rows[-1]), [key])[key], entry.is_lower_better),
            )


def _result(name: str | None, key: str, value: float, is_lower_better: bool) -> tuple[BestData, bool] | None:
    best = BestData(name=name, key=key, value=value, epoch=None, step=None, file="")
    return (best, is_lower_better) if np.isfinite(value) else None


def _with_best(entry: RunEntry, measured: tuple[BestData, bool] | None) -> RunEntry:
    best, is_lower_better = measured or (None, False)
    has_same_key = best and entry.best and best["key"] == entry.best["key"]
    evidence = entry.scale_evidence if has_same_key else None
    return entry._replace(best=best, is_lower_better=is_lower_better, scale_evidence=evidence)

"""Lightning's `metrics.csv`, and its TensorBoard events."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from meters.logs._decode.batch import Batch, whole
from meters.logs._decode.interleaved import Interleaved, join_rows
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.lightning_fit import FitTracker
from meters.logs._formats.normalise import is_non_negative
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key

_KEY = re.compile(r"(.+?)(?:_(step|epoch))?(?:/dataloader_idx_([0-9]+))?", re.DOTALL)
_LIGHTNING_KEY = re.compile(
    r"lr-|hp_metric$|(?!global_|max_|per_).*(?:loss|acc[a-z]*)_(?:step|epoch)$|.*/dataloader_idx_"
)
_PHASE_INFIX = re.compile("_(val|test)_")  # As in `avg_val_loss`.
_POSITION_KEYS = ("epoch", "step", "timestamp")


class Lightning(Format):
    name, first_epoch = "Lightning", 0

    def __init__(self) -> None:
        self._fit = FitTracker()

    @classmethod
    def count_matches(cls, sample: Sequence[Item]) -> int:
        """Recognised by keys such as `loss_step`, or by sparse rows at steps 49, 99 and so on."""
        rows = [item.data for item in sample if is_non_negative(item.data.get("step"))]
        keys = {key for row in rows for key in row}
        if any(map(_LIGHTNING_KEY.match, keys)):
            return len(rows)
        if "epoch" not in keys or any(is_non_negative(row.get("epoch")) and row["epoch"] % 1 for row in rows):
            return 0
        return len(rows) if _counts_from_0(rows) else 0

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        # Each logger call writes a row, so consecutive rows of a step are joined.
        with_step = [batch.take(~np.isnan(batch.counts("step"))).without("") for batch in batches]
        joined = join_rows([each for each in with_step if len(each)], ("step", "epoch"), ("timestamp",))
        for batch in self._at_the_last_step_trained(joined):
            # A text column that a user added is copied to the row's records, and makes no record itself.
            labels = [key for key in batch if not split_key(key)[0] and batch.holds(key, str).all()]
            position = batch.only([*_POSITION_KEYS, *labels]).assign(step=whole(batch.numbers("step") + 1))
            values = batch.without(*position, "hp_metric")
            if "lr" not in values and (
                rates := [x for x in values if x.startswith("lr-") and "-" not in x[3:]]
            ):
                values |= values.pick({"lr": rates[0]})
            parts = _by_record(values)
            for granularity, phase, loader in sorted(parts, key=lambda part: _sort_key(*part[:2])):
                part = values.pick(parts[granularity, phase, loader])
                yield Rows(position.assign(name=loader) | part, phase, granularity)

    def _at_the_last_step_trained(self, batches: Sequence[Batch]) -> Iterator[Batch]:
        """Gives the rows of a `validate` or `test` outside the fit the position that rows within it have."""
        rows = Interleaved(batches)
        evaluates, trains = rows.column(_evaluates), rows.column(_trains)
        before, after = self._fit.outside(rows.counts("epoch"), rows.counts("step"), evaluates, trains)
        for batch, too_high in rows.scatter(np.column_stack([before | after, after])):
            if too_high.any():
                step, epoch = batch.numbers("step") - too_high[:, 0], batch.numbers("epoch") - too_high[:, 1]
                batch = batch.assign(step=whole(step), epoch=whole(epoch))
            yield batch


def _evaluates(batch: Batch) -> bool:
    return any(phase != "train" for _, phase, _ in _by_record(batch))


def _trains(batch: Batch) -> bool:
    """A key such as `acc` is read as train's, but may come from a val step, so it doesn't count."""
    train = [key for (_, phase, _), keys in _by_record(batch).items() if phase == "train" for key in keys]
    return any(split_key(key)[0] or "loss" in key or key.startswith("lr-") for key in train)


def _by_record(keys: Iterable[str]) -> dict[tuple[str, str, str | None], dict[str, str]]:
    """The keys under their bare names, by granularity, phase and loader."""
    parts: dict[tuple[str, str, str | None], dict[str, str]] = {}
    for key in keys:
        name, suffix, loader = _KEY.fullmatch(key).groups()  # type: ignore[union-attr]
        phase = split_key(name)[0] or (match[1] if (match := _PHASE_INFIX.search(name)) else None)
        phase = phase or ("train" if loader is None else "val")
        granularity = {"step": "iter", "epoch": "epoch"}.get(suffix, "iter" if phase == "train" else "epoch")
        parts.setdefault((granularity, phase, loader), {})[name] = key
    return parts


def _counts_from_0(rows: Sequence[dict[str, Any]]) -> bool:
    ends = {row["epoch"]: row["step"] for row in rows if is_non_negative(row.get("epoch"))}
    lengths = [(step + 1) / (epoch + 1) for epoch, step in ends.items()][: max(len(ends) - 1, 2)]
    if len(lengths) > 1 and len(set(lengths)) == 1 and lengths[0] > 1:
        return True
    phases = [
        {split_key(key)[0] for key in row if row[key] is not None and key not in _POSITION_KEYS}
        for row in rows
    ]
    is_sparse = {"val"} in phases and any("val" not in each for each in phases)
    before_round, at_round = (sum(row["step"] % 5 == rest for row in rows) > len(rows) / 2 for rest in (4, 0))
    return (before_round and (is_sparse or 0 in ends)) or (is_sparse and 0 in ends and not at_round)


def _sort_key(granularity: str, phase: str) -> tuple[int, bool]:
    return ("train", "val", "test").index(phase), granularity == "epoch"

"""Transformers' rows: in `trainer_state.json`, on stdout, in TensorBoard, or saved by a callback."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from meters.logs._decode.batch import Batch, side_by_side
from meters.logs._decode.interleaved import Interleaved, latest
from meters.logs._decode.item import Item
from meters.logs._decode.literals import number_or_text
from meters.logs._formats.base import Format
from meters.logs._formats.normalise import is_non_negative
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key

_RUNTIME = re.compile(r"(?:eval|test)[_/](?:(.+)_)?runtime")
_SET_LOSS = re.compile(r"eval[_/](.+)_loss")


class Transformers(Format):
    name = "Transformers"

    def __init__(self) -> None:
        self._totals: dict[str, Any] = {}  # The top-level values of `trainer_state.json`.

    @classmethod
    def matches(cls, item: Item) -> bool:
        names = {key.removeprefix("train/") for key in item.data}
        if "log_history" in names or "train_runtime" in names or any(map(_RUNTIME.fullmatch, names)):
            return True
        epoch = item.data.get("epoch", item.data.get("train/epoch"))
        epoch = number_or_text(epoch) if type(epoch) is str else epoch
        is_fraction = type(epoch) is float and not epoch.is_integer()
        is_printed = (
            "step" not in names and "grad_norm" in names and type(item.data.get("epoch")) in (float, str)
        )
        return {"loss", "learning_rate"} <= names and (is_fraction or is_printed)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        totals = [batch for batch in batches if "log_history" in batch]
        history = [batch for batch in batches if "log_history" not in batch]
        self._totals = totals[0].first() if totals else self._totals
        best_by = self._best_key(history)
        rows = [each for batch in history for each in self.rows_of(batch, best_by)]
        every = Interleaved([each.batch for each in rows])
        is_end = every.gather(each.kind is not None for each in rows)
        has_ended = latest(is_end, is_end | every.column(lambda batch: "loss" in batch), 0) > 0
        for each, (batch, is_late) in zip(rows, every.scatter(has_ended), strict=True):
            # An `evaluate` after training may use other data, and didn't count for `best_metric`.
            for is_after, part in batch.split(is_late & bool(best_by and not each.kind)):
                name = None if "name" in part else "after training"
                yield each._replace(
                    batch=part.without("eval_best_by").assign(name=name) if is_after else part
                )
        step = self._totals.get("global_step")
        if totals and not has_ended[-1:].any() and is_non_negative(step) and self._is_last_checkpoint(step):
            yield Rows(
                totals[0].take(slice(1)).pick({"step": "global_step"}).assign(finished=True), kind="run_end"
            )

    def rows_of(self, batch: Batch, best_by: tuple[str, str] | None = None) -> Iterator[Rows]:
        values = batch.with_quoted_numbers().map_names(lambda key: key.removeprefix("train/"))
        names = {"step": "global_step" if "global_step" in values else "step", "epoch": "epoch"}
        names |= {"epochs_done": "epoch", "timestamp": "timestamp"}
        position = values.pick({name: key for name, key in names.items() if key in values})
        if "step" not in position and "epoch" not in position:
            return
        position = position.assign(max_epoch=self._totals.get("num_train_epochs"))
        values = values.without("global_step", "step", "epoch", "timestamp")
        parts = _by_set(values, best_by)

        final_keys = [key for key in values if key.startswith("train_") or key == "total_flos"]
        unnamed = parts.pop(None).without(*final_keys if "train_runtime" in values else ())
        if any(split_key(key)[0] or "loss" in key or key == "learning_rate" for key in unnamed):
            # So that an eval row's token count makes no train record.
            is_eval = "loss" not in unnamed and "learning_rate" not in unnamed
            yield Rows(position | unnamed, "val" if is_eval and not final_keys else "train")
        for name, each in parts.items():
            yield Rows(position.assign(name=name) | each, "val")
        if "train_runtime" in values:  # This row is written only when `train` returns.
            end = position.only(["step", "timestamp"]) | values.pick({"elapsed": "train_runtime"})
            yield Rows(end.assign(finished=True).take(~np.isnan(end.counts("elapsed"))), kind="run_end")

    def _is_last_checkpoint(self, step: float) -> bool:
        """Whether the state is at its total, or where a callback such as early stopping ended the run."""
        state = self._totals
        if is_non_negative(max_steps := state.get("max_steps")) and 0 < max_steps <= step:
            return True
        # `enable_jit_checkpoint` sets the first flag too, on SIGTERM, but saves without the second.
        return bool(state.get("should_training_stop") and state.get("should_save", True))

    def _best_key(self, history: Sequence[Batch]) -> tuple[str, str] | None:
        """The key of `best_metric`, and "min" or "max". The state has only the value, so search for it."""
        if type(best := self._totals.get("best_metric")) is not float:
            return None
        end = min((batch.order[0] for batch in history if "train_runtime" in batch), default=np.inf)
        during = [batch.take(batch.order < end) for batch in history]
        found = [
            (batch.order[batch.numbers(key) == best][0], key)
            for batch in during
            for key in batch
            if key.startswith("eval_") and best in batch.numbers(key)
        ]
        if not found:
            return None
        key = min(found, key=lambda each: each[0])[1]
        values = np.concatenate([batch.numbers(key) for batch in during])
        is_lowest, is_highest = best == np.nanmin(values), best == np.nanmax(values)
        is_low = is_lowest if is_lowest != is_highest else key.endswith(("loss", "wer", "cer", "mse", "mae"))
        return key, "min" if is_low else "max"


def _set_names(values: Batch) -> list[str]:
    """The names of the eval sets in a row, longest first."""
    sets = [match[1] for key in values if (match := _RUNTIME.fullmatch(key))]
    if not sets and "eval_loss" not in values:
        sets = [match[1] for key in values if (match := _SET_LOSS.fullmatch(key))][:1]
    return sorted(filter(None, sets), key=len, reverse=True)


def _by_set(values: Batch, best_by: tuple[str, str] | None) -> dict[str | None, Batch]:
    """`eval_g0_loss` is the `eval_loss` of the set g0."""
    names = _set_names(values)
    parts: dict[str | None, list[Batch]] = {None: [values.only(())]}
    for key in values:
        phase, rest = split_key(key)
        name = next((name for name in names if phase and rest.startswith(f"{name}_")), None)
        rest = rest.removeprefix(f"{name}_") if name else rest
        criterion = f"{best_by[1]}_{rest}" if best_by and key == best_by[0] else None
        column = values.pick({f"{phase}_{rest}" if name else key: key})
        parts.setdefault(name, []).append(column.assign(eval_best_by=criterion))
    return {name: side_by_side(columns) for name, columns in parts.items()}

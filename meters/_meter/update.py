"""The arguments of `update_stats`, checked and copied. Reading one changes nothing."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from meters._errors import whole_number
from meters._meter.keys import Keys
from meters._meter.loaders import Loaded, PaddedBatch
from meters._meter.values import Value, flatten, is_per_sample, learning_rates, take, take_one
from meters._runtime.arrays import Array, as_array, is_pending
from meters.metrics._base import Batch, Metric, Padding


@dataclass(slots=True)
class Update:
    means: dict[str, Value] = field(default_factory=dict)
    latest: dict[str, Value] = field(default_factory=dict)
    counts: dict[str, Value] = field(default_factory=dict)
    measured: list[list[Array]] = field(default_factory=list)  # For each metric, if preds were given.
    # The weight of the single values is the product of these two.
    weights: list[Value] = field(default_factory=lambda: [1, 1])
    piece: tuple[Hashable, int | None] | None = None  # Of a padded batch: what it holds, and how many rows.
    iterations_ended: int = 0  # Between this update and the next, while it waits in the backlog.

    def pending(self) -> Iterator[tuple[Any, Any]]:
        """The container and the key of each tensor that is still on its device."""
        for values in (self.means, self.latest, self.counts):
            for key, value in values.items():
                if type(value) is not float and type(value) is not int and is_pending(value):
                    yield values, key
        for items in (self.weights, *self.measured):
            for index, item in enumerate(items):
                if type(item) is not int and type(item) is not list and is_pending(item):
                    yield items, index


class UpdateReader:
    def __init__(self, metrics: Sequence[Metric], keys: Keys) -> None:
        self._metrics = metrics
        self._keys = keys
        self.loaded = Loaded()
        self.padded: PaddedBatch | None = None  # The batch that `track` has yielded, if a sampler padded it.
        # A loss of shape (1,) is a single value, unless it is a last batch of one among per-sample losses.
        self.loss_is_per_sample = False

    def reset(self) -> None:
        self.loaded, self.padded = Loaded(), None

    def read(
        self,
        loss: Any,
        extra: Any,
        lr: Any,
        grad_norm: Any,
        preds: Any,
        labels: Any,
        ids: Any,
        top1_err: Any,
        top5_err: Any,
        mb_size: Any,
        weight: Any,
        counts: Any,
        valid: Any,
    ) -> tuple[Update, dict[str, str]]:
        """The update, and the keys that it is the first to use."""
        update = Update()
        claims: dict[str, str] = {}
        mb_size = None if mb_size is None else whole_number("mb_size", mb_size, 0)
        if loss is not None:
            if isinstance(loss, bool):
                raise TypeError(f"loss must be a number, an array or a tensor, not {loss}")
            each = self.loss_is_per_sample or (self.padded is not None and self.padded.size == 1)
            each = each and mb_size in (None, 1) and (labels is None or _length(labels) == 1)
            update.means["loss"] = take("loss", loss, one_is_a_sample=each)
        for key, error in (("top1_err", top1_err), ("top5_err", top5_err)):
            if error is not None:
                if preds is not None and key in self._keys.of_metrics:
                    raise ValueError(f"{key} and preds were both given, and would count twice; pass one")
                update.means[key] = take(key, error)
        if extra is not None:
            self._read_mapping("extra", extra, update.means, claims)
        if counts is not None:
            self._read_mapping("counts", counts, update.counts, claims)
        if lr is not None:
            update.latest = {"lr": lr} if type(lr) is float else learning_rates(lr)
        if grad_norm is not None:
            update.latest["grad_norm"] = take_one("grad_norm", grad_norm)

        size = _batch_size(update, labels, mb_size)
        padding = None if valid is None else _given_padding(valid, size)
        if padding is None and self.padded is not None:
            update.piece = (*update.means, *update.counts, preds is None), size
            padding = self.padded.padding(*update.piece)
        if padding is not None:
            size = _drop_padding(update, padding, size, scale_weight=weight is not None)
        if size is not None:
            update.counts["samples"] = update.weights[0] = size
        if weight is not None:
            update.weights[0] = take_one("weight", weight)

        if preds is not None:
            batch = Batch(preds, labels, ids, padding)
            update.measured = [list(metric.measure(batch)) for metric in self._metrics]
        elif ids is not None:
            raise ValueError("ids was given without preds")
        return update, claims

    def accept(self, update: Update, claims: dict[str, str]) -> None:
        """Remember what later updates need to know of one that the meter has taken."""
        self._keys.users.update(claims)
        if self.padded is not None and update.piece is not None:
            self.padded.note(*update.piece)
        self.loss_is_per_sample |= is_per_sample(update.means.get("loss"))

    def _read_mapping(
        self, argument: str, mapping: Any, into: dict[str, Value], claims: dict[str, str]
    ) -> None:
        for key, value in flatten(argument, mapping):
            if key in into and key not in self._keys.own:
                raise ValueError(f"{argument} has the key {key!r} twice")
            if self._keys.users.get(key) != argument:
                self._keys.claim(argument, key, claims)
            into[key] = value if type(value) is float else take(f"{argument}[{key!r}]", value)


def _given_padding(valid: Any, size: int | None) -> Padding:
    valid = whole_number("valid", valid, 0)
    if size is not None and valid > size:
        raise ValueError(f"valid is {valid}, but the batch has {size} samples")
    return Padding(valid, size)


def _batch_size(update: Update, labels: Any, mb_size: Any) -> int | None:
    """The number of samples, padding included. Every per-sample value must agree with it."""
    sizes = {}
    if mb_size is not None:
        sizes["mb_size"] = mb_size
    if labels is not None:
        sizes["labels"] = _length(labels)
    if not sizes and is_per_sample(update.means.get("loss")):
        sizes["loss"] = len(update.means["loss"])
    for values in (update.means, update.counts) if sizes else ():
        for key, value in values.items():
            if is_per_sample(value) and len(value) not in sizes.values():
                source, size = next(iter(sizes.items()))
                raise ValueError(
                    f"{key} has {len(value)} numbers, but {source} gives {size} samples; "
                    "pass one number, or one number per sample"
                )
    return next(iter(sizes.values()), None)


def _length(labels: Any) -> int:
    if not hasattr(labels, "shape"):
        if isinstance(labels, Mapping) and labels:
            return _length(next(iter(labels.values())))
        if isinstance(labels, list | tuple):
            return len(labels)
        labels = as_array("labels", labels)
    return int(labels.shape[0]) if len(labels.shape) else 1


def _drop_padding(update: Update, padding: Padding, size: int | None, *, scale_weight: bool) -> int | None:
    """Cut the per-sample values, and return the number of real samples, if it is known."""
    for values in (update.means, update.counts):
        for key, value in values.items():
            if is_per_sample(value):
                values[key] = padding.cut(key, value)
            elif values is update.counts and not padding.valid:
                values[key] = 0
    if not padding.valid:
        update.weights[1] = 0
    elif scale_weight and padding.repeats and padding.size:
        # A trainer that leaves `valid` to us has counted the padded sample into its weight.
        update.weights[1] = padding.valid / padding.size
    return None if size is None else padding.valid * size // (padding.size or 1)


def checked_weight(update: Update) -> float:
    weight, share = update.weights
    if not 0 <= weight < math.inf:
        raise ValueError(f"weight must be finite and not negative, not {weight}")
    return float(weight * share)

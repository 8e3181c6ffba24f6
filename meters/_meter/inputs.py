"""The arguments of `update_stats`, checked and made into an update. Reading one changes nothing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from meters._errors import WarnOnce, whole_number
from meters._meter import label_loss
from meters._meter.keys import Keys
from meters._meter.padding import LoaderInfo
from meters._meter.update import Notes, Update
from meters._meter.values import Value, as_value, flatten, in_range, is_per_sample, learning_rates
from meters._runtime.arrays import as_array, host_number, host_or_pending, is_tensor
from meters.metrics._base import Batch, Padding, Spec

_LABEL_CHECKS = 32  # A single loss has its labels looked at in this many updates, and then in one of so many.


class Inputs:
    def __init__(self, metrics: Sequence[Spec], keys: Keys, loader: LoaderInfo, once: WarnOnce) -> None:
        self._metrics, self._keys, self._loader, self._once = metrics, keys, loader, once
        self._ignored = {metric.ignore_index for metric in metrics if metric.ignore_index is not None}
        # Shape (1,) is a single value, unless it is a last batch of one where the argument was per sample.
        self.per_sample: set[str] = set()
        self._single_losses = 0
        self._rate_keys: list[tuple[int, object, str]] = []  # Each parameter group's index, name and key.

    def read(
        self,
        step: int,
        *,
        loss: Any,
        extra: Any,
        lr: Any = None,
        grad_norm: Any = None,
        preds: Any,
        labels: Any,
        ids: Any,
        top1_err: Any,
        top5_err: Any,
        mb_size: Any,
        weight: Any,
        counts: Any,
        valid: Any,
    ) -> Update:
        update = Update(step)
        means, size = update.means, mb_size
        if mb_size is None:
            size = None if labels is None else _length(labels)
        elif type(mb_size) is not int or not 0 <= mb_size < 2**29:
            size = whole_number("mb_size", mb_size, 0)
        needs_check = False  # Whether there is a value whose range the quick tests below haven't settled.

        if loss is not None:
            number = loss if type(loss) is float else host_number(loss)
            means["loss"] = self._read_loss(update, loss, size, labels) if number is None else number
        if type(top1_err) is float and 0.0 <= top1_err <= 100.0:
            means["top1_err"] = top1_err
        elif top1_err is not None:
            means["top1_err"], needs_check = self._take(update, "top1_err", "top1_err", top1_err), True
        if type(top5_err) is float and 0.0 <= top5_err <= 100.0:
            means["top5_err"] = top5_err
        elif top5_err is not None:
            means["top5_err"], needs_check = self._take(update, "top5_err", "top5_err", top5_err), True
        if preds is not None and (top1_err is not None or top5_err is not None):
            self._keys.check_not_computed(means)
        if extra is not None:
            self._read_mapping(update, "extra", extra, means)
            needs_check = needs_check or self._keys.has_ranges or update.notes is not None
        if counts is not None:
            self._read_mapping(update, "counts", counts, update.counts)
        if type(lr) is float:
            update.latest["lr"] = lr
        elif lr is not None:
            self._read_rates(update, lr)
        if grad_norm is not None:
            update.latest["grad_norm"] = update.take_one("grad_norm", grad_norm)

        if weight is not None:
            number = host_number(weight)
            weight = self._read_weight(update, weight, size) if number is None else number
            needs_check = needs_check or type(weight) is not int or weight < 0
        elif (
            labels is not None
            and loss is not None
            and not (update.has_samples and is_per_sample(means["loss"]))
        ):
            self._single_losses += 1
            if self._single_losses <= _LABEL_CHECKS or not self._single_losses % _LABEL_CHECKS:
                self._watch_labels(update, labels)

        if update.has_samples:
            size = self._agreed_size(update, mb_size, labels, weight)
        padding, share, valid_fraction = None, 1.0, 1.0
        if valid is not None or self._loader.in_last_batch:
            padding = self._padding(update, valid, size, scored=preds is not None)
            share = self._loader.share(padding)
            if padding is not None:
                size, weight, valid_fraction = _drop_padding(update, padding, size, weight)
        if size is not None:
            update.counts["samples"] = share = size
        update.weigh(share if weight is None else weight, valid_fraction)

        if preds is not None:
            update.measure(self._metrics, Batch(preds, labels, ids, padding))
        elif ids is not None:
            raise ValueError("ids was given without preds")
        if needs_check:
            update.check()
        if not update.on_device:
            if update.has_samples or update.loss_parts:
                self.finish(update)
            elif preds is not None:
                update.digest(self._metrics)
        return update

    def finish(self, update: Update) -> None:
        """The last steps, which need all of the update on the host."""
        if update.has_samples and is_per_sample(weights := update.weight):
            weights = np.ma.filled(weights, 0).astype(np.float64)
            update.weigh(float(weights.sum()), update.valid_fraction)
            for key in update.means:
                update.weigh_samples(key, weights)
        if update.loss_parts:
            self._finish_loss(update, *update.loss_parts)
        if update.measured:
            update.digest(self._metrics)

    def accept(self, notes: Notes) -> None:
        """Remember what later updates need to know of one that the meter has taken."""
        self.per_sample |= notes.per_sample
        for piece in notes.pieces:
            self._loader.note_piece(*piece)
        if notes.keys:
            self._keys.accept(notes.keys)

    def read_epoch_values(self, extra: Any) -> dict[str, float]:
        """The `extra` of `log_epoch_stats`. This waits for a device."""
        values, claims = {}, dict[str, str]()
        for key, given in flatten("extra", {} if extra is None else extra):
            value = as_value(f"extra[{key!r}]", given)
            value = value.tolist() if hasattr(value, "tolist") else value
            named = (
                {f"{key}/{i}": each for i, each in enumerate(value)} if type(value) is list else {key: value}
            )
            for name, number in named.items():
                self._keys.claim("log_epoch_stats(extra=)", name, claims)
                values[name] = in_range(name, math.nan if number is None else float(number))
        return values

    def load(self, per_sample: Sequence[str]) -> None:
        self.per_sample = set(per_sample)

    def _take(self, update: Update, key: str, name: str, value: Any) -> Value:
        """In a loader's last batch of one, a key that has been per sample still is."""
        is_sample = key in self.per_sample and self._loader.is_batch_of_one
        return update.take(name, value, one_is_a_sample=is_sample)

    def _read_loss(self, update: Update, loss: Any, size: int | None, labels: Any) -> Value:
        if type(loss) is bool:
            raise TypeError(f"loss must be a number, an array or a tensor, not {loss}")
        if getattr(loss, "ndim", None) == 0:
            return update.take("loss", loss)
        shape = tuple(np.shape(loss) if hasattr(loss, "shape") else as_array("loss", loss).shape)
        own = label_loss.integer_labels(labels) if labels is not None and self._ignored else None
        if len(shape) > 1 and math.prod(shape) != shape[0] and _has_shape(labels, shape):
            loss = host_or_pending(as_array("loss", loss))
            means, *numbers = label_loss.by_sample(
                loss, own if own is None else own.reshape(shape), self._ignored
            )
            update.attach_to_loss(*numbers)
            return update.take("loss", means, one_is_a_sample=True)
        is_sample = size in (None, 1) and ("loss" in self.per_sample or self._loader.is_padding_alone)
        value = update.take(
            "loss", loss, one_is_a_sample=is_sample and (labels is None or _length(labels) == 1)
        )
        if (
            is_per_sample(value)
            and own is not None
            and own.shape[:1] == (math.prod(own.shape),) == value.shape
        ):
            update.attach_to_loss(own.reshape(-1))
        return value

    def _watch_labels(self, update: Update, labels: Any) -> None:
        """A mean over some labels that is weighed by all of them makes the epoch's loss inexact."""
        if self._ignored and (own := label_loss.integer_labels(labels)) is not None:
            update.attach_to_loss(label_loss.some_of(own))

    def _finish_loss(self, update: Update, counts: Any, bad: Any = None) -> None:
        if bad is None:  # These are still the labels.
            counts = label_loss.is_counted(counts, self._ignored)
        if is_per_sample(update.means["loss"]):
            update.weigh_samples("loss", counts)
        elif not counts.all():
            self._once.warn(
                "labels holds an ignored label, but loss is a single value with no weight, so batches are "
                "weighed by their samples; pass weight= with the number of labels that count, or a loss for "
                "each label"
            )
        update.attach_to_loss(*([] if bad is None else [int(bad.sum())]))

    def _read_weight(self, update: Update, weight: Any, size: int | None) -> Value:
        is_sample = "weight" in self.per_sample or len(update.loss_parts) == 2  # A loss for each label.
        return update.take("weight", weight, one_is_a_sample=size in (None, 1) and is_sample)

    def _agreed_size(self, update: Update, mb_size: int | None, labels: Any, weight: Value) -> int | None:
        """The number of samples, padding included. Every per-sample value must agree with it."""
        given: dict[str, Value] = {"loss": update.means.get("loss"), "weight": weight}
        own = {name: len(value) for name, value in given.items() if is_per_sample(value)}
        update.noted().per_sample.update(own, (key for key, x in update.means.items() if is_per_sample(x)))
        sizes = {} if mb_size is None else {"mb_size": int(mb_size)}
        sizes |= {} if labels is None else {"labels": _length(labels)}
        sizes = sizes or dict(list(own.items())[:1])
        if "weight" in own:
            _check_lengths({"weight": weight}, sizes)
            _check_lengths(update.means, {"weight": own["weight"]})
        if sizes:
            _check_lengths(update.means | update.counts, sizes)
        elif vector := next(
            (key for key in self._keys_of_extra(update) if is_per_sample(update.means[key])), None
        ):
            self._once.warn(
                f"extra[{vector!r}] has {len(update.means[vector])} numbers and there is no batch size, so "
                "they are taken for samples, and their mean is logged. Pass mb_size= if they are; for values "
                "by class, pass a mapping, or give the vector to log_epoch_stats(extra=)",
                "a vector in extra",
            )
        return next(iter(sizes.values()), None)

    def _keys_of_extra(self, update: Update) -> list[str]:
        return [key for key in update.means if key not in ("loss", "top1_err", "top5_err")]

    def _read_rates(self, update: Update, lr: Any) -> None:
        groups: Any = getattr(lr, "param_groups", ())
        if len(groups) == len(self._rate_keys) > 0:  # The fast path: an optimizer like that of the last call.
            latest = update.latest
            latest["lr"] = groups[0].get("lr")
            for index, name, key in self._rate_keys:
                latest[key] = rate = groups[index].get("lr")
                if type(rate) is not float or groups[index].get("name") is not name:
                    latest.clear()
                    break
            else:
                return
        rates = learning_rates(lr)
        for key, rate in rates.items():
            update.latest[key] = update.take_one(key, rate)
        keys = list(rates)[-len(groups) :]
        self._rate_keys = [(index, group.get("name"), keys[index]) for index, group in enumerate(groups)]

    def _read_mapping(self, update: Update, argument: str, mapping: Any, into: dict[str, Value]) -> None:
        known = self._keys.of_argument[argument]
        if (
            type(mapping) is dict
        ):  # The fast path: single values, under keys that the argument has had before.
            for key, value in mapping.items():
                into[key] = number = host_number(value)
                if number is None or key not in known:
                    del into[key]
                    break
            else:
                return
        seen = set()
        for key, value in flatten(argument, mapping):
            if key in seen:
                raise ValueError(f"{argument} has the key {key!r} twice")
            seen.add(key)
            if key not in known:
                self._keys.claim(argument, key, update.noted().keys)
            into[key] = self._take(update, key, f"{argument}[{key!r}]", value)

    def _padding(self, update: Update, valid: Any, size: int | None, *, scored: bool) -> Padding | None:
        if valid is None:
            piece = (*update.means, *update.counts, scored), size
            update.noted().pieces.append(piece)
            return self._loader.padding(*piece)
        valid = whole_number("valid", valid, 0)
        if size is not None and valid > size:
            raise ValueError(f"valid is {valid}, but the batch has {size} samples")
        return Padding(valid, size)


def _check_lengths(values: dict[str, Value], sizes: dict[str, int]) -> None:
    for key, value in values.items():
        if is_per_sample(value) and len(value) not in sizes.values():
            source, size = next(iter(sizes.items()))
            raise ValueError(
                f"{key} has {len(value)} numbers, but {source} gives {size} samples; "
                "pass one number, or one number per sample"
            )


def _has_shape(labels: Any, shape: tuple[int, ...]) -> bool:
    """Axes of one aside, which a mask often has and its loss not."""
    given = np.shape(labels) if hasattr(labels, "shape") or isinstance(labels, list | tuple) else ()
    return given[:1] == shape[:1] and [n for n in given if n != 1] == [n for n in shape if n != 1]


def _length(labels: Any) -> int:
    shape = getattr(labels, "shape", None)
    if shape is None:
        if isinstance(labels, Mapping) and labels:
            return _length(next(iter(labels.values())))
        if isinstance(labels, tuple) and labels and is_tensor(labels[0]) and labels[0].ndim:
            return len(labels[0])
        shape = [len(labels)] if isinstance(labels, list | tuple) else as_array("labels", labels).shape
    return int(shape[0]) if shape else 1


def _drop_padding(
    update: Update, padding: Padding, size: int | None, weight: Value
) -> tuple[int | None, Value, float]:
    """Cut the per-sample values. Returns the real samples, the weight, and the part of it that counts."""
    if is_per_sample(update.means.get("loss")):
        update.attach_to_loss(*(padding.cut("loss", part) for part in update.loss_parts))
    else:
        update.attach_to_loss()
    for values in (update.means, update.counts):
        for key, value in values.items():
            if is_per_sample(value):
                values[key] = padding.cut(key, value)
            elif values is update.counts and not padding.valid:
                values[key] = 0
    valid_fraction = 1.0 if padding.valid else 0.0
    if is_per_sample(weight):
        weight = padding.cut("weight", weight)
    elif weight is not None and padding.repeats and padding.size:
        # A trainer that leaves `valid` to us has counted the padded sample into its weight.
        valid_fraction = padding.valid / padding.size
    return None if size is None else padding.valid * size // (padding.size or 1), weight, valid_fraction

"""The arguments of `update_stats`, checked and made into an update. Reading one changes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from meters._errors import whole_number
from meters._meter.keys import Keys
from meters._meter.padding import LoaderInfo
from meters._meter.update import Update
from meters._meter.values import Value, flatten, is_per_sample, learning_rates
from meters._runtime.arrays import as_array, host_number, host_numbers
from meters.metrics._base import Batch, Metric, Padding


class Inputs:
    def __init__(self, metrics: Sequence[Metric], keys: Keys, loader: LoaderInfo) -> None:
        self._metrics, self._keys, self._loader = metrics, keys, loader
        # A loss of shape (1,) is a single value, unless it is a last batch of one among per-sample losses.
        self.loss_is_per_sample = False
        self._rate_keys: list[tuple[object, str]] = []  # The name and the key of each parameter group.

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
            means["loss"] = loss if type(loss) is float else self._read_loss(update, loss, size, labels)
        if top1_err is not None or top5_err is not None:
            for key, error in (("top1_err", top1_err), ("top5_err", top5_err)):
                if type(error) is float and 0.0 <= error <= 100.0:
                    means[key] = error
                elif error is not None:
                    means[key], needs_check = update.take(key, error), True
            if preds is not None:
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

        if update.has_samples:
            size = _agreed_size(update, mb_size, labels)
        padding, share, valid_fraction = None, 1.0, 1.0
        if valid is not None or self._loader.in_last_batch:
            padding = self._padding(update, valid, size, scored=preds is not None)
            share = self._loader.share(padding)
            if padding is not None:
                size, valid_fraction = _drop_padding(update, padding, size, weighed=weight is not None)
        if size is not None:
            update.counts["samples"] = share = size
        if weight is not None:
            share = update.take_one("weight", weight)
            needs_check = needs_check or type(share) is not int or share < 0
        update.weigh(share, valid_fraction)

        if preds is not None:
            update.measure(self._metrics, Batch(preds, labels, ids, padding))
        elif ids is not None:
            raise ValueError("ids was given without preds")
        if needs_check:
            update.check()
        if preds is not None and not update.on_device:
            update.digest(self._metrics)
        return update

    def accept(self, update: Update) -> None:
        """Remember what later updates need to know of one that the meter has taken."""
        if update.has_samples and getattr(update.means.get("loss"), "shape", None):
            self.loss_is_per_sample = True
        for piece in update.noted().pieces:
            self._loader.note_piece(*piece)
        if keys := update.noted().keys:
            self._keys.accept(keys)

    def read_epoch_values(self, extra: Any) -> dict[str, float]:
        """The `extra` of `log_epoch_stats`."""
        update, new_keys = Update(0), dict[str, str]()
        for key, value in flatten("extra", {} if extra is None else extra):
            self._keys.claim("log_epoch_stats(extra=)", key, new_keys)
            update.means[key] = float(update.take_one(f"extra[{key!r}]", value))
        update.check()
        return update.means

    def load(self, loss_is_per_sample: bool) -> None:
        self.loss_is_per_sample = loss_is_per_sample

    def _read_loss(self, update: Update, loss: Any, size: int | None, labels: Any) -> Value:
        if type(loss) is bool:
            raise TypeError(f"loss must be a number, an array or a tensor, not {loss}")
        if (number := host_number(loss)) is not None:
            return number
        if size in (None, 1) and (self.loss_is_per_sample or self._loader.is_padding_alone):
            return update.take("loss", loss, one_is_a_sample=labels is None or _length(labels) == 1)
        return update.take("loss", loss)

    def _read_rates(self, update: Update, lr: Any) -> None:
        groups: Any = getattr(lr, "param_groups", ())
        if len(groups) == len(self._rate_keys) > 0:  # The fast path: an optimizer like that of the last call.
            latest = update.latest
            latest["lr"] = groups[0].get("lr")
            for group, (name, key) in zip(groups, self._rate_keys):  # noqa: B905
                latest[key] = rate = group.get("lr")
                if type(rate) is not float or group.get("name") is not name:
                    latest.clear()
                    break
            else:
                return
        rates = learning_rates(lr)
        for key, rate in rates.items():
            update.latest[key] = update.take_one(key, rate)
        keys = list(rates)[-len(groups) :]
        self._rate_keys = [(group.get("name"), key) for group, key in zip(groups, keys, strict=False)]

    def _read_mapping(self, update: Update, argument: str, mapping: Any, into: dict[str, Value]) -> None:
        known = self._keys.of_argument[argument]
        # The fast path: keys that this argument has had before, with single values.
        if type(mapping) is dict and known.issuperset(mapping) and host_numbers(mapping, into):
            return
        seen = set()
        for key, value in flatten(argument, mapping):
            if key in seen:
                raise ValueError(f"{argument} has the key {key!r} twice")
            seen.add(key)
            if key not in known:
                self._keys.claim(argument, key, update.noted().keys)
            into[key] = update.take(f"{argument}[{key!r}]", value)

    def _padding(self, update: Update, valid: Any, size: int | None, *, scored: bool) -> Padding | None:
        if valid is None:
            piece = (*update.means, *update.counts, scored), size
            update.noted().pieces.append(piece)
            return self._loader.padding(*piece)
        valid = whole_number("valid", valid, 0)
        if size is not None and valid > size:
            raise ValueError(f"valid is {valid}, but the batch has {size} samples")
        return Padding(valid, size)


def _agreed_size(update: Update, mb_size: int | None, labels: Any) -> int | None:
    """The number of samples, padding included. Every per-sample value must agree with it."""
    sizes = {}
    if mb_size is not None:
        sizes["mb_size"] = int(mb_size)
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
    shape = getattr(labels, "shape", None)
    if shape is None:
        if isinstance(labels, Mapping) and labels:
            return _length(next(iter(labels.values())))
        shape = [len(labels)] if isinstance(labels, list | tuple) else as_array("labels", labels).shape
    return int(shape[0]) if shape else 1


def _drop_padding(
    update: Update, padding: Padding, size: int | None, *, weighed: bool
) -> tuple[int | None, float]:
    """Cut the per-sample values. Returns the real samples, and the part of the weight that counts."""
    for values in (update.means, update.counts):
        for key, value in values.items():
            if is_per_sample(value):
                values[key] = padding.cut(key, value)
            elif values is update.counts and not padding.valid:
                values[key] = 0
    valid_fraction = 1.0 if padding.valid else 0.0
    if weighed and padding.repeats and padding.size:
        # A trainer that leaves `valid` to us has counted the padded sample into its weight.
        valid_fraction = padding.valid / padding.size
    return None if size is None else padding.valid * size // (padding.size or 1), valid_fraction

"""The arguments of `update_stats`, checked and made into an update. Reading changes no totals or keys.

Finite numbers on the host, which most values are, are stored as they are. Any other value goes through
`RawUpdate.take`, and is then checked and reduced.
"""

import math
from collections.abc import Container, Sequence
from typing import Any

from meters._errors import WarnOnce, whole_number
from meters._meter.inputs.grad_norms import Unmeasurable, is_module, measure
from meters._meter.inputs.learning_rates import LearningRates
from meters._meter.inputs.raw_update import RawUpdate, UpdateNotes
from meters._meter.inputs.reduction import add_grad_norms, add_metrics, reduce_values
from meters._meter.inputs.samples import Samples, batch_length
from meters._meter.inputs.values import Value, as_value, flatten, in_range
from meters._meter.keys import Keys
from meters._meter.loop.last_batch import LoaderInfo
from meters._meter.totals.update import Update
from meters._runtime.arrays import SpreadTensorError, host_number
from meters.metrics._base import MetricInputs, Scorer


class UpdateReader:
    def __init__(
        self, metrics: Sequence[Scorer], keys: Keys, loader: LoaderInfo, once: WarnOnce, *, has_group: bool
    ) -> None:
        self._has_group, self._once = has_group, once
        self._metrics, self._keys, self._loader = metrics, keys, loader
        self.samples = Samples(metrics, loader, once)
        self._rates = LearningRates()

    def read(
        self,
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
    ) -> RawUpdate:
        update, samples = RawUpdate(), self.samples
        means, size = update.means, mb_size
        if mb_size is None:
            size = None if labels is None else batch_length(labels)
        elif type(mb_size) is not int or not 0 <= mb_size < 2**29:
            size = whole_number("mb_size", mb_size, 0)

        # The values.
        if loss is not None:
            number = host_number(loss)
            means["loss"] = samples.take_loss(update, loss, size, labels) if number is None else number
        if type(top1_err) is float and 0.0 <= top1_err <= 100.0:
            means["top1_err"] = top1_err
        elif top1_err is not None:
            means["top1_err"] = samples.take(update, "top1_err", "top1_err", top1_err)
        if type(top5_err) is float and 0.0 <= top5_err <= 100.0:
            means["top5_err"] = top5_err
        elif top5_err is not None:
            means["top5_err"] = samples.take(update, "top5_err", "top5_err", top5_err)
        if preds is not None and (top1_err is not None or top5_err is not None):
            self._keys.check_not_computed(means)
        if extra is not None:
            self._read_mapping(update, "extra", extra, means)
        if counts is not None:
            self._read_mapping(update, "counts", counts, update.counts)
        if type(lr) is float and math.isfinite(lr):
            update.latest["lr"] = lr
        elif lr is not None:
            self._rates.read(update, lr)
        if grad_norm is not None:
            number = host_number(grad_norm)
            if number is None:
                self._read_grad_norm(update, grad_norm)
            else:
                update.latest["grad_norm"] = number

        # What they weigh.
        if weight is not None:
            number = host_number(weight)
            is_valid = number is not None and number >= 0
            update.set_weight(number if is_valid else samples.take_weight(update, weight, size))
        elif labels is not None and loss is not None:
            samples.check_labels_now_and_then(update, labels)
        if update.has_samples:
            size = samples.agreed_size(update, mb_size, labels)
        padding, relative_size = None, 1.0
        if valid is not None or self._loader.in_last_batch:
            padding = samples.padding(update, valid, size, scored=preds is not None)
            relative_size = self._loader.relative_size(padding)
            if padding is not None:
                update.drop_padding(padding)
                size = None if size is None else padding.valid * size // (padding.size or 1)
        if size is not None:
            update.counts["samples"] = size
        if weight is None:
            update.set_weight(relative_size if size is None else size)

        if preds is not None:
            update.measure(self._metrics, MetricInputs(preds, labels, ids, padding))
        elif ids is not None:
            raise ValueError("ids was given without preds")
        if not update.is_plain or self._keys.has_bounded_extra:
            update.check()
        return update

    def read_gradients(self, model: Any, only: Container[int] | None, scale: Any) -> RawUpdate:
        """For a callback, which gives its own warning if this raises."""
        update, norms = RawUpdate(), measure(model, may_communicate=self._has_group, only=only)
        if scale is not None:
            norms.scale = update.take_single("scale", scale)
        update.set_grad_norms(norms)
        update.set_weight(0)
        return update

    def finish(self, raw: RawUpdate) -> Update:
        """The steps that need all of the update on the host."""
        if raw.is_plain:
            update = Update(raw.means, raw.latest, raw.counts, raw.weight)
        else:
            self.samples.warn_of_ignored_labels(raw)
            update = reduce_values(raw, self.samples.ignored_labels)
            if raw.grad_norms is not None:
                add_grad_norms(update, raw.grad_norms, self._keys.user_keys)
        if raw.measured:
            add_metrics(update, self._metrics, raw.measured)
        return update

    def remember(self, notes: UpdateNotes) -> None:
        """For an update that the meter has accepted."""
        self.samples.remember(notes)
        if notes.new_keys:
            self._keys.register(notes.new_keys)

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

    def _read_grad_norm(self, update: RawUpdate, grad_norm: Any) -> None:
        if (tensor := update.take_device_scalar(grad_norm)) is not None:
            update.latest["grad_norm"] = tensor
        elif is_module(grad_norm):
            self._read_model(update, grad_norm)
        else:
            try:
                update.latest["grad_norm"] = update.take_single("grad_norm", grad_norm)
            except SpreadTensorError:
                # `clip_grad_norm_` may leave the norm's last reduction undone. That is a collective, and a
                # meter with no group may be fed by one rank alone, which would wait for ever.
                if not self._has_group:
                    raise
                update.latest["grad_norm"] = update.take_single("grad_norm", grad_norm.full_tensor())

    def _read_model(self, update: RawUpdate, model: Any) -> None:
        try:
            update.set_grad_norms(measure(model, may_communicate=self._has_group))
        # The last three are how torch refuses a kind of tensor, and how its inside would have changed.
        except (Unmeasurable, RuntimeError, TypeError, AttributeError) as error:
            self._once.warn(f"grad_norm is left out: {error}", f"grad_norm: {type(error).__name__}")

    def _read_mapping(self, update: RawUpdate, argument: str, mapping: Any, into: dict[str, Value]) -> None:
        known = self._keys.by_argument[argument]
        if type(mapping) is dict:  # Fast path: single values, under keys that were checked before.
            for key, value in mapping.items():
                number = host_number(value)
                if key not in known or (
                    number is None and (number := update.take_device_scalar(value)) is None
                ):
                    break
                into[key] = number
            else:
                return
        seen = set()
        for key, value in flatten(argument, mapping):
            if key in seen:
                raise ValueError(f"{argument} has the key {key!r} twice")
            seen.add(key)
            if key not in known:
                self._keys.claim(argument, key, update.note().new_keys)
            into[key] = self.samples.take(update, key, f"{argument}[{key!r}]", value)

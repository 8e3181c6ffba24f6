"""One call of `update_stats` before its values are read. `reduction.py` makes an `Update` of it."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from meters._meter.inputs.grad_norms import GradNorms
from meters._meter.inputs.values import Value, as_value, check_weight, in_range, is_per_sample
from meters._runtime.arrays import Array, any_on_device, device_scalar, is_on_device
from meters.metrics._base import MetricInputs, Padding, Scorer
from meters.schemas._patterns import patterns_of

# The fields that decide what the values weigh. Each may be an array, or a tensor on a device.
WEIGHT_FIELDS = ("weight", "loss_labels", "finite_losses", "nonfinite_losses")


@dataclass(slots=True)
class UpdateNotes:
    """What the meter must remember of an update, once it is sure that the update raises no error."""

    new_keys: dict[str, str] = field(default_factory=dict)  # Each with the argument that brought it.
    per_sample_keys: set[str] = field(default_factory=set)  # `weight` may be among them.
    # (keys, rows) of this update, if it holds all or part of the loader's last batch.
    last_batch_pieces: list[tuple[Hashable, int | None]] = field(default_factory=list)


class RawUpdate:
    """Its values may be NaN, one number per sample, or tensors that are still on a device.

    The defaults are class attributes, so the usual update, which needs none of them, doesn't pay for them.
    """

    is_plain = True  # All values are finite numbers on the host, so there is nothing to check or reduce.
    on_device = False
    has_samples = False  # Some value is one number per sample.

    weight: Value = None  # Of the single values, or of each sample.
    valid_fraction = 1.0  # The part of a single `weight` that isn't padding.
    # Where a label is ignored, a per-sample loss weighs 0, and a single loss gets a warning.
    loss_labels: Array = None
    # For a loss by label: how many of each sample's losses are finite, and how many are not.
    finite_losses: Array = None
    nonfinite_losses: Array = None

    measured: Sequence[list[Any]] = ()  # What each metric's `measure` returned, if `preds` was given.
    grad_norms: GradNorms | None = None
    notes: UpdateNotes | None = None

    def __init__(self) -> None:
        self.means: dict[str, Value] = {}
        self.latest: dict[str, Value] = {}
        self.counts: dict[str, Value] = {}

    def take(self, name: str, value: Any, *, one_is_a_sample: bool = False) -> Value:
        """The argument called `name`, as a value. An array isn't copied here, but in the device queue."""
        self.is_plain = False
        tensor = self.take_device_scalar(value)
        if tensor is not None:
            return tensor
        value = as_value(name, value, one_is_a_sample)
        self.on_device |= is_on_device(value)
        self.has_samples |= is_per_sample(value)
        return value

    def take_device_scalar(self, value: Any) -> Value | None:
        """A quicker `take` for a tensor with no axes on a device. None for any other value."""
        tensor = device_scalar(value)
        if tensor is not None:
            self.is_plain, self.on_device = False, True
        return tensor

    def take_single(self, name: str, value: Any) -> Value:
        if is_per_sample(value := self.take(name, value)):
            raise ValueError(f"{name} has {len(value)} numbers; pass one")
        return value

    def set_weight(self, weight: Value) -> None:
        self.weight = weight

    def set_loss_labels(self, labels: Array) -> None:
        self.loss_labels, self.is_plain = labels, False
        self.on_device |= is_on_device(labels)

    def set_loss_counts(self, finite: Array, nonfinite: Array) -> None:
        self.finite_losses, self.nonfinite_losses, self.is_plain = finite, nonfinite, False
        self.on_device |= is_on_device(finite)

    def set_grad_norms(self, norms: GradNorms) -> None:
        self.grad_norms, self.is_plain = norms, False
        self.on_device |= any_on_device(norms.norms)

    def drop_padding(self, padding: Padding) -> None:
        """Cut the per-sample values to the real samples, and take the padding out of a single weight."""
        if not is_per_sample(self.means.get("loss")):
            self.loss_labels = None
        for name in WEIGHT_FIELDS:
            if is_per_sample(value := getattr(self, name)):
                setattr(self, name, padding.cut("weight" if name == "weight" else "loss", value))
        for values in (self.means, self.counts):
            for key, value in values.items():
                if is_per_sample(value):
                    values[key] = padding.cut(key, value)
                elif values is self.counts and not padding.valid:
                    values[key] = 0
        has_single_weight = self.weight is not None and not is_per_sample(self.weight)
        if has_single_weight and padding.repeats and padding.size:
            # A trainer that doesn't pass `valid` has counted the padding into its weight.
            self.is_plain, self.valid_fraction = False, padding.valid / padding.size
        elif not padding.valid:
            self.is_plain, self.valid_fraction = False, 0.0

    def note(self) -> UpdateNotes:
        """The notes, to add to."""
        self.notes = self.notes or UpdateNotes()
        return self.notes

    def measure(self, metrics: Sequence[Scorer], batch: MetricInputs) -> None:
        self.measured = by_metric = []
        for metric in metrics:
            by_metric.append(measured := list(metric.measure(batch)))
            self.on_device = self.on_device or any_on_device(measured)

    def entries(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each value that may be an array: the dict or list that holds it, its key there, and the value."""
        for values in (self.means, self.latest, self.counts):
            for key, value in values.items():
                yield values, key, value
        for name in WEIGHT_FIELDS:
            if (value := getattr(self, name)) is not None:
                yield vars(self), name, value
        for arrays in self.measured:
            for index, array in enumerate(arrays):
                yield arrays, index, array
        if self.grad_norms is not None:
            yield vars(self.grad_norms), "scale", self.grad_norms.scale
            for index, array in enumerate(self.grad_norms.norms):
                yield self.grad_norms.norms, index, array

    def check(self) -> None:
        """Check the values that are on the host."""
        if not is_on_device(self.weight):
            check_weight(self.weight)
        for key in filter(patterns_of, self.means):
            if not is_on_device(self.means[key]):
                self.means[key] = in_range(key, self.means[key])

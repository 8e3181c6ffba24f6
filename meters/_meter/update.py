"""One call of `update_stats`, on its way to the totals."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from meters._meter.values import Value, as_value, check_weight, in_range, is_per_sample
from meters._runtime.arrays import HostArray, any_pending, host_number, is_pending
from meters.metrics._base import Batch, MeanMetric, Spec, State, Unscored
from meters.schemas._patterns import patterns_of


@dataclass(slots=True)
class Notes:
    """What later updates need to know of one, if the meter takes it."""

    keys: dict[str, str] = field(default_factory=dict)  # That it is the first to use.
    # If it is of a padded batch: its kind, and its rows.
    pieces: list[tuple[Hashable, int | None]] = field(default_factory=list)
    per_sample: set[str] = field(default_factory=set)  # The keys that are, and perhaps `weight`.


class Update:
    __slots__ = (
        *("counts", "has_samples", "latest", "loss_parts", "means", "measured", "notes", "on_device"),
        *("sample_weights", "states", "step", "totals", "unscored", "valid_fraction", "weight"),
    )

    def __init__(self, step: int) -> None:
        self.step = step
        self.means: dict[str, Value] = {}
        self.latest: dict[str, Value] = {}
        self.counts: dict[str, Value] = {}
        self.weight: Value = 1.0  # Of the single values, times `valid_fraction`.
        self.valid_fraction = 1.0
        self.sample_weights: dict[str, HostArray] | None = None  # By key, where they aren't all 1.
        # The labels of the loss; or if it was given by label, each sample's number of good and of bad ones.
        self.loss_parts: Sequence[Any] = ()
        self.on_device = False
        self.has_samples = False  # Some value is one number per sample.
        self.notes: Notes | None = None
        self.measured: Sequence[Sequence[Any]] = ()  # For each metric, if preds were given. From that:
        self.totals: Sequence[tuple[str, float, int]] = ()  # keys, each with its sum and its number of rows,
        self.unscored: Sequence[tuple[MeanMetric, Unscored]] = ()  # small batches to be scored later,
        self.states: dict[int, State | None] | None = None  # and sums and rows, by the metric's index.

    def take(self, name: str, value: Any, *, one_is_a_sample: bool = False) -> Value:
        """The argument called `name`, as a value. An array is still the caller's: the backlog copies it."""
        value = as_value(name, value, one_is_a_sample)
        self.on_device |= is_pending(value)
        self.has_samples |= is_per_sample(value)
        return value

    def take_one(self, name: str, value: Any) -> Value:
        number = host_number(value)
        if number is not None:
            return number
        if is_per_sample(value := self.take(name, value)):
            raise ValueError(f"{name} has {len(value)} numbers; pass one")
        return value

    def noted(self) -> Notes:
        self.notes = self.notes or Notes()
        return self.notes

    def weigh(self, weight: Value, valid_fraction: float) -> None:
        self.weight, self.valid_fraction = weight, valid_fraction

    def attach_to_loss(self, *parts: Any) -> None:
        self.loss_parts = parts
        self.on_device = self.on_device or any_pending(parts)

    def weigh_samples(self, key: str, weights: HostArray) -> None:
        known = self.sample_weights = self.sample_weights or {}
        known[key] = known.get(key, 1.0) * weights

    def measure(self, metrics: Sequence[Spec], batch: Batch) -> None:
        self.measured = every = []
        for metric in metrics:
            every.append(measured := metric.measure(batch))
            self.on_device = self.on_device or any_pending(measured)

    def convert(self, function: Callable[[Any], Any]) -> None:
        """Replace every value and every metric's array by `function` of it."""
        for values in (self.means, self.latest, self.counts):
            for key, value in values.items():
                values[key] = function(value)
        self.weight = function(self.weight)
        self.loss_parts = list(map(function, self.loss_parts))
        self.measured = [list(map(function, each)) for each in self.measured]
        self.unscored = [(metric, tuple(map(function, batch))) for metric, batch in self.unscored]

    def check(self) -> None:
        """Check the values that are on the host."""
        if not is_pending(self.weight):
            check_weight(self.weight)
        for key, value in self.means.items():
            if patterns_of(key) and not is_pending(value):
                self.means[key] = in_range(key, value)

    def digest(self, metrics: Sequence[Spec]) -> None:
        """Have the metrics check what they measured, once all of it is on the host."""
        totals, states = [], {}
        for index, measured in enumerate(self.measured):
            metric: Any = metrics[index]
            result = metric.digest(measured)
            if metric.has_state:
                states[index] = result and _copied(result)
            elif type(result) is tuple:
                self.unscored = [*self.unscored, (metric, result)]
            else:
                totals += result
        self.measured, self.totals, self.states = (), totals, states


def _copied(state: State) -> State:
    """A metric may return the caller's own arrays."""
    return State(
        {name: value.copy() for name, value in state.sums.items()}, tuple(map(np.array, state.chunk))
    )

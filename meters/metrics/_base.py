"""What a meter needs from a metric. Users write a `Metric`, which `Summed` adapts to this.

A batch passes through two steps. `measure` runs at the update, on the batch's device, and never waits for
it. What it returns reaches `digest` on the host: at once, or when the meter's backlog is drained.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from meters._errors import whole_number
from meters._runtime.arrays import Array, HostArray, as_array


class Padding(NamedTuple):
    """Only the first `valid` of a batch's `size` samples are real."""

    valid: int
    size: int | None
    repeats: bool = False  # The others repeat samples that another rank has.

    def cut(self, name: str, array: Array) -> Array:
        if getattr(array, "ndim", 1) == 0:
            return array
        # A sample may have several rows, as when tokens are flattened.
        rows_each, odd = divmod(len(array), self.size) if self.size else (1, 0)
        if odd or self.valid * rows_each > len(array):
            raise ValueError(
                f"{name} has {len(array)} rows, which doesn't fit {self.valid} valid samples"
                f"{f' of {self.size}' if self.size else ''}; pass valid= and mb_size= for this update"
            )
        return array[: self.valid * rows_each]


@dataclass(slots=True)
class Batch:
    """One update's arguments, as the trainer gave them."""

    preds: Any
    labels: Any
    ids: Any
    padding: Padding | None

    def preds_and_labels(self, metric: "Spec") -> list[Array]:
        if self.padding is None and self.labels is not None:
            return [as_array("preds", self.preds), as_array("labels", self.labels)]
        return self.arrays(metric, preds=self.preds, labels=self.labels)

    def arrays(self, metric: "Spec", **given: Any) -> list[Array]:
        """Arguments that `metric` needs, as arrays of equal length without the padding."""
        arrays = []
        for name, value in given.items():
            if value is None:
                raise ValueError(f"preds was given without {name}, which {type(metric).__name__} needs")
            arrays.append(as_array(name, value))
        if self.padding is None:
            return arrays
        if len({array.shape[:1] for array in arrays}) > 1:
            shapes = (f"{name} {tuple(array.shape)}" for name, array in zip(given, arrays, strict=True))
            raise ValueError(f"the lengths of {' and '.join(shapes)} differ")
        return [self.padding.cut(name, array) for name, array in zip(given, arrays, strict=True)]


Totals = list[tuple[str, float, int]]  # Keys, each with its sum and its number of rows.
Unscored = tuple[tuple[str, ...], HostArray, HostArray]  # The keys, scores and labels of a small batch.
MeansOfRows = Callable[[int, int], dict[str, float]]  # By key, from a first row to an end.
Chunk = tuple[HostArray, ...]  # Some rows of the columns that a metric keeps.


class State(NamedTuple):
    """What a batch adds to a metric."""

    sums: Mapping[str, HostArray] = {}
    chunk: Chunk = ()


class Spec(ABC):
    has_state = False
    epoch_only = False
    has_vectors = False  # Whether a key may turn into `key/0`, `key/1` and so on.
    ignore_index: int | None = None
    for_ava_scripts = False  # Whether epoch records also get `cur_epoch` and `mode`.

    @property
    @abstractmethod
    def keys(self) -> tuple[str, ...]:
        """The keys that it adds to records."""

    @property
    def bests(self) -> tuple[str, ...]:
        """The bests that a ValMeter keeps for it, such as `min_top1_err`. The main one comes first."""
        return tuple(f"{'min' if key.endswith('_err') else 'max'}_{key}" for key in self.keys)

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal for specs that compute the same. Checkpoints hold it, so it must never change."""

    @abstractmethod
    def measure(self, batch: Batch) -> Sequence[Array]:
        """Check the shapes, and return what the batch adds. The meter copies what it has to keep."""


class MeanMetric(Spec):
    """A mean over rows, which needs only a sum and a count."""

    @abstractmethod
    def digest(self, measured: Sequence[Array]) -> Totals | Unscored:
        """Check the values, and return what they add."""

    def score(self, preds: HostArray, labels: HostArray) -> MeansOfRows:
        """Score the batches that `digest` left unscored, joined."""
        raise NotImplementedError


class StateMetric(Spec):
    """A result of sums, or of kept rows, or of both."""

    has_state = epoch_only = True

    @abstractmethod
    def digest(self, measured: Sequence[Array]) -> State | None:
        """Check the values, and return what they add. None leaves the batch out as non-finite."""

    @abstractmethod
    def results(self, sums: Mapping[str, HostArray], columns: Chunk) -> Mapping[str, Any]:
        """The keys' values, as a record holds them."""


class KeptMetric(StateMetric):
    """A score of the whole epoch, for which rows of predictions are kept."""

    def digest(self, measured: Sequence[Array]) -> State:
        return State(chunk=self.columns(measured))

    def results(self, sums: Mapping[str, HostArray], columns: Chunk) -> Mapping[str, Any]:
        return self.compute(*columns) if columns else {}

    @abstractmethod
    def columns(self, measured: Sequence[Array]) -> Chunk:
        """Check the values, and return the columns to keep, if any."""

    @abstractmethod
    def compute(self, *columns: HostArray) -> Mapping[str, float | None]:
        """The keys' values, from the columns of every batch joined."""


def checked_fraction(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")
    return float(value)


def checked_best(best: str | None) -> str | None:
    if best not in ("min", "max", None):
        raise ValueError(f"best must be 'min', 'max' or None, not {best!r}")
    return best


def checked_ks(ks: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must be a sequence of ints, such as (1, 5), not {ks!r}")
    checked = tuple(sorted({whole_number("each k", k, 1) for k in ks}))
    if not checked:
        raise ValueError("ks is empty; give at least one k, such as 1")
    return checked

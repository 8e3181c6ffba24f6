"""`Scorer`, the one protocol by which a meter calls its metrics, and what passes through it.

1. `measure` runs at the update, on the batch's device, and never waits for it.
2. `contribution` gets what that returned, on the host: at once, or at the next log point.
3. `results` gives the keys of a record from the contributions' sums and rows.

Users write a `Metric`, which `Summed` turns into a `Scorer`.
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
class MetricInputs:
    """One update's arguments, as the trainer gave them."""

    preds: Any
    labels: Any
    ids: Any
    padding: Padding | None

    def preds_and_labels(self, metric: "Scorer") -> list[Array]:
        if self.padding is None and self.labels is not None:
            return [as_array("preds", self.preds), as_array("labels", self.labels)]
        return self.arrays(metric, preds=self.preds, labels=self.labels)

    def arrays(self, metric: "Scorer", **given: Any) -> list[Array]:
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


KeptRows = tuple[HostArray, ...]  # Columns of equal length, which a metric keeps until the epoch ends.
MeansOfRows = Callable[[int, int], dict[str, float]]  # Each key's mean over the rows from a start to an end.


@dataclass(slots=True)
class SmallBatch:
    """A batch on the host that is scored later, joined with others, since NumPy's cost is in its calls."""

    keys: tuple[str, ...]
    preds: HostArray
    labels: HostArray
    score: Callable[[HostArray, HostArray], MeansOfRows]  # Takes the joined `preds` and `labels`.


class MetricState(NamedTuple):
    """Sums that add up over batches and ranks, and rows that are joined."""

    sums: Mapping[str, HostArray] = {}
    rows: KeptRows = ()


@dataclass(slots=True)
class Contribution:
    """What one batch adds to a metric. It may hold the caller's arrays: the meter copies what it keeps."""

    means: Sequence[tuple[str, float, int]] = ()  # Keys averaged like the loss, each with its sum and rows.
    small_batch: SmallBatch | None = None  # Gives such means later.
    state: MetricState | None = None  # For `results`.
    is_finite: bool = True  # If not, each of the metric's keys is counted in `nonfinite`.


EMPTY_BATCH = Contribution(state=MetricState())
NONFINITE_BATCH = Contribution(state=MetricState(), is_finite=False)


def keep_rows(*columns: HostArray) -> Contribution:
    return Contribution(state=MetricState(rows=columns))


class Scorer(ABC):
    epoch_only = False  # Whether iteration records go without its `results`.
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
        """Equal for metrics that compute the same. Checkpoints hold it, so it must never change."""

    @abstractmethod
    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        """Check the shapes, and return what `contribution` needs. The meter copies what has to wait."""

    @abstractmethod
    def contribution(self, measured: Sequence[Array]) -> Contribution:
        """Check the values, which are on the host now, and return what they add."""

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, Any]:
        """Record values, from all the contributions' states. Called only if there was one."""
        return {}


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

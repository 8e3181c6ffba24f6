"""Findings, positions in a run, and helpers that the rules share."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from meters.schemas._base import RecordDict
from meters.schemas._fields import read_progress
from meters.schemas._patterns import BLOCK_PREFIX

LARGEST = 1e300  # Sums of larger numbers overflow, so the rules take them for infinite.
LARGEST_COUNT = 2**53  # A float can't tell larger ones apart.

FindingKind = Literal[
    "diverged",
    "spike",
    "slowdown",
    "data_bound",
    "memory_growth",
    "overfit",
    "crashed",
    "stall",
    "straggler",
    "stopped",
]


class Finding(NamedTuple):
    """Something that is wrong with a run."""

    kind: FindingKind
    """The rule that found it, such as `"diverged"`, `"spike"` or `"slowdown"`."""
    key: str | None
    """The key that shows it, such as `"loss"`, if one does."""
    step: int | None
    """The step at which it began, if the log tells."""
    epoch: int | None
    """The epoch in which it began, if the log tells."""
    message: str
    """What happened, as `meters check` prints it."""

    def __str__(self) -> str:
        return self.message


class Position(NamedTuple):
    """Where a record is in its run. A field is None if the record doesn't have it."""

    step: int | None = None
    epoch: int | None = None
    iter: int | None = None
    max_epoch: int | None = None
    epoch_iters: int | None = None
    epochs_done: float | None = None

    @classmethod
    def of(cls, record: RecordDict) -> "Position":
        epoch, iteration = record.get("epoch"), record.get("iter")
        epoch, max_epoch = _progress(epoch) if type(epoch) is str else (None, None)
        iteration, epoch_iters = _progress(iteration) if type(iteration) is str else (None, None)
        step, epochs_done = whole_number(record.get("step")), finite_number(record.get("epochs_done"))
        return cls(step, epoch, iteration, max_epoch, epoch_iters, epochs_done)

    def is_before(self, other: "Position") -> bool:
        """The order within one attempt. What is a restart, and what it discards, is in `restarts.py`."""
        if self.step is not None and other.step is not None:
            return self.step < other.step
        if self.epoch != other.epoch:
            return self.epoch is not None and other.epoch is not None and self.epoch < other.epoch
        return self.iter is not None and other.iter is not None and self.iter < other.iter

    def __str__(self) -> str:
        if self.step is not None:
            return f"step {self.step:,}"
        parts = (("epoch", self.epoch), ("iteration", self.iter))
        return ", ".join(f"{unit} {number:,}" for unit, number in parts if number is not None) or "the start"


class ActiveFinding(NamedTuple):
    """A finding that its rule may still update or withdraw. `to_finding` gives the public form."""

    kind: FindingKind
    key: str | None
    position: Position
    detail: str
    # The first and last step at which it may have begun, where the record at `position` tells.
    steps: tuple[int, int] | None = None

    def to_finding(self) -> Finding:
        when = "at" if self.kind in ("spike", "crashed", "stall", "stopped") else "since"
        first, last = self.steps or (self.position.step, self.position.step)
        where = self.position._replace(step=first) if first == last else f"one of steps {first:,} to {last:,}"
        # A stopped run's detail goes on from its position: "of 800".
        message = f"{self.kind} {when} {where}{'' if self.kind == 'stopped' else ': '}{self.detail}"
        return Finding(self.kind, self.key, first, self.position.epoch, message)


def finite_number(value: Any) -> float | None:
    return value if (type(value) is float or type(value) is int) and -LARGEST < value < LARGEST else None


def whole_number(value: Any) -> int | None:
    """JSON has one kind of number, so `10.0` is a step too."""
    is_small = (type(value) is int or type(value) is float) and -LARGEST_COUNT < value < LARGEST_COUNT
    return int(value) if is_small and value % 1 == 0 else None


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 and math.isfinite(value) else f"{value:.3g}"


def is_loss(key: str) -> bool:
    """Whether the key is a loss. Components (`loss_bbox`), bests (`min_loss`) and `loss_max` aren't."""
    return "loss" in key.lower() and not key.startswith(("min_", "max_", "loss_", BLOCK_PREFIX))


def loss_key(keys: Iterable[str]) -> str | None:
    """`loss`; or in a log without one, such as Ultralytics', the first of its losses."""
    losses = list(filter(is_loss, keys))
    return next((key for key in ("loss", "total_loss", *losses) if key in losses), None)


@lru_cache(maxsize=4096)
def _progress(text: str) -> tuple[int | None, int | None]:
    try:
        return read_progress(text)
    except ValueError:
        return None, None

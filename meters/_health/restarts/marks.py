"""What the rule for restarts reads of each record."""

import math
from collections.abc import Collection
from typing import NamedTuple
from zlib import crc32

import numpy as np

from meters._health.batch import TRAIN_TYPES, Floats, Indices, Mask, RecordColumns
from meters._health.finding import Position, finite_number, loss_key
from meters._health.total import starts_training
from meters.schemas._base import RecordDict

EPOCH_END = 1e9  # The `iter` given to an epoch record, so that it sorts after the epoch's iterations.

# A record's role. Those of train records are the lowest.
ITERATION, EPOCH, TRAIN_START, OTHER_START, _OTHER = range(5)
_ROLES = {"train_iter": ITERATION, "train_epoch": EPOCH, "run_start": OTHER_START}


Mark = tuple[float, ...]  # One row of `Marks`.


class Marks(NamedTuple):
    """What the rule reads of some records. A missing number is NaN."""

    number: Floats  # Of the record, in its log.
    role: Floats
    rank: Floats
    step: Floats
    epoch: Floats
    iteration: Floats
    epochs_done: Floats
    loss: Floats  # A checksum of the loss's key.

    @classmethod
    def of(cls, batch: RecordColumns) -> "Marks":
        role = np.full(len(batch.index), float(_OTHER))
        for kind in _ROLES.keys() & batch.types:
            role[batch.of_type(kind)] = _ROLES[kind]
        if "run_start" in batch.types:
            role[(role == OTHER_START) & batch.has("max_steps")] = TRAIN_START
        rank, step, epoch, iteration, done = map(
            batch.numbers, ("rank", "step", "epoch", "iter", "epochs_done")
        )
        iteration = np.where(role == EPOCH, EPOCH_END, iteration)
        loss = batch.by_keys(_loss_checksum, *TRAIN_TYPES)
        return cls(batch.index.astype(float), role, rank, step, epoch, iteration, done, loss)

    @property
    def is_epoch(self) -> Mask:
        is_epoch: Mask = self.role == EPOCH
        return is_epoch

    def take(self, rows: Indices | Mask | slice) -> "Marks":
        return Marks(*(column[rows] for column in self))

    def followed_by(self, later: "Marks") -> "Marks":
        return Marks(*map(np.concatenate, zip(self, later, strict=True))) if len(self.number) else later


NO_MARKS = Marks(*np.zeros((len(Marks._fields), 0)))


def mark_of(number: int, record: RecordDict, position: Position) -> Mark:
    role = _ROLES.get(record["_type"], _OTHER)
    rank, step, nan = finite_number(record.get("rank")), finite_number(record.get("step")), math.nan
    _, epoch, iteration, _, _, epochs_done = position
    return (
        number,
        TRAIN_START if role == OTHER_START and starts_training(record) else role,
        nan if rank is None else rank,
        nan if step is None else step,
        nan if epoch is None else epoch,
        EPOCH_END if role == EPOCH else nan if iteration is None else iteration,
        nan if epochs_done is None else epochs_done,
        _loss_checksum(record) if role <= EPOCH else nan,
    )


def _loss_checksum(keys: Collection[str]) -> float:
    key = "loss" if "loss" in keys else loss_key(keys)
    return math.nan if key is None else crc32(key.encode(errors="replace"))

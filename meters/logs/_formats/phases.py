"""Decides whose each column is: the train, val or test record's, or all of theirs, as the position is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._keys import PHASES, split_key

BATCH_KEYS = ("batch", "batch_idx", "batch_index", "batch_id", "batch_num")
PHASE_KEYS = ("phase", "split", "mode", "stage")
_SHARED_KEYS = frozenset({"epoch", "epochs_done", "max_epoch", "step", "timestamp", "elapsed", "rank"})


class Rows(NamedTuple):
    """What a format produces: a batch whose columns have our names."""

    batch: Batch
    phase: str = "train"  # Of the keys that don't name a phase.
    granularity: str | None = None  # "iter" or "epoch", where the writer says which.
    kind: str | None = None  # With a record type, the rows are records already, and no rule applies.


class PhasedRows(NamedTuple):
    """Each mapping is from a record's key to the batch's column."""

    batch: Batch
    shared: dict[str, str]
    parts: dict[str, dict[str, str]]  # By phase.
    granularity: str | None

    @property
    def position(self) -> Batch:
        return self.batch.pick(self.shared)

    def values(self, phase: str) -> Batch:
        return self.batch.pick(self.parts[phase])


def split_by_phase(rows: Rows) -> Iterator[PhasedRows]:
    for default, batch in by_stated_phase(rows.batch, rows.phase):
        shared: dict[str, str] = {}
        parts: dict[str, dict[str, str]] = {}
        texts = set()
        for key in batch:
            phase, name = split_key(key)
            if name in ("name", "iter"):
                texts.add(key)
            if name in _SHARED_KEYS:
                shared[name] = key if key.endswith("global_step") else shared.get(name, key)
            else:
                part = parts.setdefault(phase or default, {})
                part[key if name in part else name] = key
        batch = batch.with_quoted_numbers(but=texts)
        yield from _without_bare_labels(PhasedRows(batch, shared, parts, rows.granularity))


def by_stated_phase(
    batch: Batch, default: str, keys: Sequence[str] = PHASE_KEYS
) -> Iterator[tuple[str, Batch]]:
    """The rows of each phase that a column such as `split` names, without that column."""
    key = next((key for key in keys if key in batch), None)
    if key is None:
        yield default, batch
        return
    for phase, rows in batch.group_by(text and PHASES.get(text.lower()) for text in batch.texts(key)):
        yield from by_stated_phase(
            rows.without(key) if phase else rows, phase or default, keys[keys.index(key) + 1 :]
        )


def _without_bare_labels(rows: PhasedRows) -> Iterator[PhasedRows]:
    """In a val row, unprefixed text and counters are labels, and make no train record."""
    if len(rows.parts) < 2 or "train" not in rows.parts:
        yield rows
        return
    labels, are_labels = rows.parts["train"], np.ones(len(rows.batch), bool)
    for name, key in labels.items():
        if name != "iter" and name not in BATCH_KEYS and are_labels.any():
            are_labels &= rows.batch.holds(key, str)
    labelled = {phase: labels | part for phase, part in rows.parts.items() if phase != "train"}
    for is_labelled, batch in rows.batch.split(are_labels):
        yield rows._replace(batch=batch, parts=labelled if is_labelled else rows.parts)

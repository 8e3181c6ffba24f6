"""Turns the tables into batches of records."""

from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.dtypes import Array, durations, progress, sizes
from meters.logs._formats.rows import RecordBatch
from meters.logs._plain.arrays import Floats, Ints
from meters.logs._plain.columns.series import Series
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.positions import totals
from meters.schemas._fields import LONGEST_ETA

_POSITION_KEYS = ("epoch", "epochs_done", "iter", "step", "timestamp", "elapsed", "rank")
# The order of the records that come from one line.
_KINDS = (
    "run_start",
    "train_iter",
    "train_epoch",
    "val_iter",
    "val_epoch",
    "test_iter",
    "test_epoch",
    "run_end",
)
_WITH_UNITS = {"eta": durations, "gpu_mem": sizes, "gpu_reserved": sizes}


def kind_of(series: Series) -> str:
    return f"{series.phase}_{series.granularity}"


def keys_of(series: Series) -> list[str]:
    return [*(key for key in _POSITION_KEYS if key in series.position), *series.values]


def to_records(tables: Sequence[Series], shapes: Sequence[Shape]) -> Iterator[RecordBatch]:
    tables = totals.without_unsure_totals(tables)
    for order, line, max_steps in totals.starts(tables):
        yield _batch("run_start", np.array([order]), np.array([line]), {"max_steps": np.array([max_steps])})
    for table in tables:
        for part in _dense_parts(table):
            yield _batch(kind_of(table), part.order, part.lines, _columns(part))
    if end := totals.planned_end(tables, shapes):
        finished = {"finished": np.array([True], object)}
        yield _batch("run_end", np.array([end.order]), np.array([end.line]), finished)


def _batch(kind: str, order: Ints, lines: Ints, columns: dict[str, Array]) -> RecordBatch:
    return RecordBatch(kind, Batch(order * len(_KINDS) + _KINDS.index(kind), lines, columns))


def _given(series: Series) -> dict[str, Floats]:
    position = {key: series.position[key] for key in _POSITION_KEYS if key in series.position}
    return position | {key: column for key, column in series.values.items() if key not in position}


def _dense_parts(table: Series) -> Iterator[Series]:
    """The rows that have the same keys."""
    sparse = [
        mask for column in _given(table).values() if (mask := np.isnan(column)).any() and not mask.all()
    ]
    if not sparse:
        yield table
        return
    packed = np.ascontiguousarray(np.packbits(sparse, axis=0).T)
    _, part_of_row = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
    by_part = np.argsort(part_of_row, kind="stable")
    yield from map(table.take, np.split(by_part, np.bincount(part_of_row).cumsum()[:-1]))


def _columns(part: Series) -> dict[str, Array]:
    columns: dict[str, Array] = {"name": np.full(len(part), part.name, object)} if part.name else {}
    for key, column in _given(part).items():
        if np.isnan(column[0]):
            continue
        if key in ("epoch", "iter") and key in part.position:
            columns[key] = progress(column, part.get(f"{key}_total"))
        elif key in ("step", "rank") and key in part.position:
            columns[key] = np.clip(column, 0, 2**53).astype(np.int64)
        elif key in _WITH_UNITS:
            columns[key] = _WITH_UNITS[key](np.clip(column, 0, LONGEST_ETA))
        else:
            columns[key] = np.where(np.isinf(column), np.nan, column)
    return columns
